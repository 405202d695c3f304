//! A socket that wakes its reader less often while a lot is arriving.
//!
//! A server writes a list in pieces of a few kB, more slowly than we read them. Waking for each piece can cost more
//! CPU than decoding it. So a busy socket naps: the kernel is told to stay quiet until it has a batch,
//! and a timer collects whatever falls short of one. A quiet socket never naps, and so adds no delay.

use std::io::{self, IoSlice, Read};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

/// The longest that bytes wait in the kernel.
const NAP: Duration = Duration::from_millis(4);
/// A socket is busy once it brings this much in the time of two naps.
const BUSY: usize = 32 << 10;
const BATCH: usize = 256 << 10;
/// rustls asks for 4 kB at a time, and each would be a system call.
const BUFFER: usize = 64 << 10;

pub(super) struct Batching {
    stream: TcpStream,
    buffer: Box<[u8]>,
    unread: Range<usize>,
    mode: Mode,
    /// The bytes that have come since `since`.
    received: usize,
    since: Instant,
}

enum Mode {
    /// Any byte wakes the reader.
    Alert,
    Napping(Pin<Box<Sleep>>),
    /// The nap is over. tokio has not been told of the bytes that came during it.
    Collecting,
}

impl Batching {
    pub(super) fn new(stream: TcpStream) -> Self {
        let buffer = vec![0; BUFFER].into();
        Self { stream, buffer, unread: 0..0, mode: Mode::Alert, received: 0, since: Instant::now() }
    }

    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        loop {
            if let Mode::Collecting = self.mode {
                match (&*SockRef::from(&self.stream)).read(&mut self.buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.mode = Mode::Alert,
                    outcome => return Poll::Ready(outcome),
                }
            }
            let mut buffer = ReadBuf::new(&mut self.buffer);
            if let Poll::Ready(outcome) = Pin::new(&mut self.stream).poll_read(context, &mut buffer) {
                return Poll::Ready(outcome.map(|()| buffer.filled().len()));
            }
            if let Mode::Napping(timer) = &mut self.mode {
                ready!(timer.as_mut().poll(context));
                wake_at(&self.stream, 1)?;
                self.mode = Mode::Collecting;
            } else if self.is_busy() && wake_at(&self.stream, BATCH).is_ok() {
                self.mode = Mode::Napping(Box::pin(sleep(NAP)));
            } else {
                return Poll::Pending;
            }
        }
    }

    fn is_busy(&mut self) -> bool {
        if self.received < BUSY {
            return false;
        }
        let now = Instant::now();
        let (bytes, began) = (std::mem::take(&mut self.received), std::mem::replace(&mut self.since, now));
        (now - began).div_duration_f64(2 * NAP) <= (bytes / BUSY) as f64
    }
}

/// Sets how many bytes must be waiting before the socket counts as readable.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "neither socket2 nor rustix wraps this option, which saves 43% of a slim sync")]
fn wake_at(stream: &TcpStream, bytes: usize) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let (value, size) = (bytes as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: `stream` keeps the descriptor open, and the kernel only reads the `size` bytes of `value`.
    let code = unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            (&raw const value).cast(),
            size,
        )
    };
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn wake_at(_: &TcpStream, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl AsyncRead for Batching {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            this.unread = 0..ready!(this.poll_fill(context))?;
            this.received = this.received.saturating_add(this.unread.len());
        }
        let count = this.unread.len().min(out.remaining());
        out.put_slice(&this.buffer[this.unread.start..][..count]);
        this.unread.start += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Batching {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn bytes_that_fall_short_of_a_batch_still_arrive() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut reader = Batching::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
        let (mut writer, _) = listener.accept().await.unwrap();
        let exchange = async {
            for size in [1, BUFFER + 1, 3 * BATCH + 7] {
                // As after a burst, however slow this machine is.
                reader.received = usize::MAX;
                assert!(reader.read_u8().now_or_never().is_none());
                assert!(size > 1 || matches!(reader.mode, Mode::Napping(_)));
                let (sent, mut got): (Vec<u8>, _) = ((0..size).map(|n| n as u8).collect(), vec![0; size]);
                tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut got)).unwrap();
                assert!(got == sent);
            }
            drop(writer);
            assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
        };
        tokio::time::timeout(Duration::from_secs(60), exchange).await.unwrap();
    }
}
