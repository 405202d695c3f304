//! What a request passes first, in the embedded server and in a relay: the log, and the injected faults.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Fault, Request, error::Result, fault::Effect};

const LOGGED_REQUESTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Gateway {
    faults: Mutex<Vec<Fault>>,
    pub(crate) faults_cleared: Notify,
    requests: Mutex<VecDeque<Request>>,
}

impl Gateway {
    pub(crate) fn inject(&self, fault: Fault) -> Result<()> {
        fault.check()?;
        self.faults.lock().push(fault);
        Ok(())
    }

    pub(crate) fn clear_faults(&self) {
        self.faults.lock().clear();
        self.faults_cleared.notify_waiters();
    }

    /// The effect of the oldest fault that meets the request, and its `Retry-After`.
    pub(crate) fn fault_for(&self, request: &Request) -> Option<(Effect, Option<u32>)> {
        let mut faults = self.faults.lock();
        faults
            .iter_mut()
            .find_map(|fault| fault.strikes(request).then_some((fault.effect, fault.retry_after)))
    }

    pub(crate) fn log(&self, request: &Request) {
        let mut log = self.requests.lock();
        if log.len() == LOGGED_REQUESTS {
            log.pop_front();
        }
        log.push_back(request.clone());
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().iter().cloned().collect()
    }
}
