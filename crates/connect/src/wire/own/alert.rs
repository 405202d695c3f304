//! Keeps a TLS alert from being lost behind a broken pipe.
//!
//! Under TLS 1.3, a server refuses a client certificate after the client has finished its handshake. It sends an alert
//! and closes, so our first write may fail before we have read why.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Alerting<S> {
    stream: S,
    /// For the next read, whose errors alone reach the request.
    alert: Option<io::Error>,
}

impl<S: AsyncBufRead + Unpin> Alerting<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, alert: None }
    }

    /// With an alert in hand, a write seems to have given `done`.
    fn writing<T>(
        &mut self,
        context: &mut Context<'_>,
        done: T,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.alert.is_none() {
            let broken = match ready!(write(Pin::new(&mut self.stream), context)) {
                Err(broken) => broken,
                written => return Poll::Ready(written),
            };
            match Pin::new(&mut self.stream).poll_fill_buf(context) {
                Poll::Ready(Err(alert)) if alert.kind() == io::ErrorKind::InvalidData => {
                    self.alert = Some(alert)
                }
                _ => return Poll::Ready(Err(broken)),
            }
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(done))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Alerting<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.alert.take() {
            Some(alert) => Poll::Ready(Err(alert)),
            None => Pin::new(&mut self.stream).poll_read(context, out),
        }
    }
}

impl<S: AsyncBufRead + AsyncWrite + Unpin> AsyncWrite for Alerting<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writing(context, bytes.len(), |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writing(context, (), S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
