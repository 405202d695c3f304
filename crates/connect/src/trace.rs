//! The span of one request, under OpenTelemetry's names for an HTTP client. It lasts until the head of the response.
//!
//! Only a request that is made within some work has one. A span that lasts as long as the process, such as a watch's, says
//! so by declaring the field `endless`: its trace would never be complete.

use http::{Request, StatusCode};
use tracing::Span;
use tracing::field::Empty;

/// The query is left out, since its selectors can hold anything.
pub(crate) fn begin<B>(request: &Request<B>) -> Span {
    let parent = Span::current();
    if parent.is_disabled() || parent.has_field("endless") {
        return Span::none();
    }
    let method = request.method().as_str();
    tracing::info_span!(
        "request",
        // kube names its calls, as in `patch_status`.
        otel.name = request.extensions().get::<&'static str>().copied().unwrap_or(method),
        otel.kind = "client",
        http.request.method = method,
        url.path = request.uri().path(),
        http.response.status_code = Empty,
        otel.status_code = Empty,
    )
}

/// Without a status if there is no answer.
pub(crate) fn end(span: Span, status: Option<StatusCode>) {
    if let Some(status) = status {
        span.record("http.response.status_code", i64::from(status.as_u16()));
    }
    if status.is_none_or(|status| status.is_client_error() || status.is_server_error()) {
        span.record("otel.status_code", "ERROR");
    }
}
