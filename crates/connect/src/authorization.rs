//! The values of `Authorization` and `Proxy-Authorization`, marked so that no log shows them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;

use crate::error::{Error, Result};

fn secret(value: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue> {
    secret(format!("Bearer {}", token.trim()))
        .ok_or_else(|| Error::credentials("the token has a line break or a control character"))
}

pub(crate) fn basic(name: &str, password: &str) -> HeaderValue {
    secret(format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
        .expect("base64 fits a header")
}
