use serde::Deserialize;

/// The server's account of a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiStatus {
    /// The HTTP status code that it stands for; 0 when absent.
    pub code: u16,
    /// Such as `Expired`.
    pub reason: String,
    /// The server's own words.
    pub message: String,
    /// `details.name`: the object that it is about.
    pub name: String,
    /// `details.causes`
    pub causes: Vec<StatusCause>,
    /// `details.retryAfterSeconds`
    pub retry_after_seconds: Option<u32>,
}

/// One entry of an [`ApiStatus`]'s `details.causes`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusCause {
    /// Such as `ResourceVersionTooLarge`.
    pub reason: String,
    /// The parameter or field at fault.
    pub field: String,
    /// The server's own words.
    pub message: String,
}

impl ApiStatus {
    pub(crate) fn from_json(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Json {
            kind: Option<String>,
            code: Option<u16>,
            reason: Option<String>,
            message: Option<String>,
            details: Option<Details>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Details {
            name: Option<String>,
            causes: Option<Vec<JsonCause>>,
            retry_after_seconds: Option<i64>,
        }
        #[derive(Deserialize)]
        struct JsonCause {
            reason: Option<String>,
            field: Option<String>,
            message: Option<String>,
        }

        let json: Json = serde_json::from_slice(body).ok()?;
        if !json.kind.map_or(json.code.is_some(), |kind| kind == "Status") {
            return None;
        }
        let details = json.details.unwrap_or_default();
        let causes = details.causes.into_iter().flatten().map(|cause| StatusCause {
            reason: cause.reason.unwrap_or_default(),
            field: cause.field.unwrap_or_default(),
            message: cause.message.unwrap_or_default(),
        });
        Some(Self {
            code: json.code.unwrap_or_default(),
            reason: json.reason.unwrap_or_default(),
            message: json.message.unwrap_or_default(),
            name: details.name.unwrap_or_default(),
            causes: causes.collect(),
            retry_after_seconds: details.retry_after_seconds.and_then(retry_after),
        })
    }
}

pub(crate) fn retry_after(seconds: i64) -> Option<u32> {
    u32::try_from(seconds).ok().filter(|&seconds| seconds > 0)
}
