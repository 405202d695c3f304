//! Keeps a TLS alert from being lost behind a broken pipe.
//!
//! Under TLS 1.3, a server refuses a client certificate after the client has finished its handshake. It sends an alert
//! and closes, so our first write may fail before we have read why.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::error::{Error, Kind, find};

pub(super) struct Alerting<S> {
    stream: S,
    has_read: bool,
}

impl<S: Unpin> Alerting<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, has_read: false }
    }

    /// Until something has been read, a write to a closed connection seems to have given `done`. The next read then
    /// fails with the alert, or else finds the connection closed too.
    fn writing<T>(
        &mut self,
        context: &mut Context<'_>,
        done: T,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        Poll::Ready(match ready!(write(Pin::new(&mut self.stream), context)) {
            Err(error) if !self.has_read && matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(done),
            written => written,
        })
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Alerting<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, out));
        self.has_read = true;
        // h2 keeps only the kind and the text of an error, so an alert is explained while it still has its type.
        Poll::Ready(read.map_err(|error| match find::<rustls::Error>(&error) {
            Some(_) => io::Error::new(error.kind(), Error::below_http(error, Kind::Config)),
            None => error,
        }))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Alerting<S> {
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
