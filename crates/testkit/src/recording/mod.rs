//! The files that `kubectl deltas watch --record` writes, and serving one, so that an incident becomes a test.
//!
//! ```no_run
//! use kube_informer_testkit::{Server, recording::Playback};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::embedded().await?;
//! let mut playback = Playback::start(&server, "tests/incident.rec")?;
//! // Start your controller on server.client(), and wait until it has synced.
//! while playback.step()? {
//!     // Check on it after each change.
//! }
//! # Ok(()) }
//! ```

mod error;
mod plan;
mod playback;

pub use error::Error;
pub use playback::Playback;
