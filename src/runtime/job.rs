//! Work that may block, and so must not run while an event loop is locked.

use std::time::Duration;

/// A piece of work that a connection starts. Its output is delivered to that connection.
pub(crate) trait Job: Send + 'static {
    type Output: Send + 'static;
    /// What all jobs of a runtime share.
    type Environment: Send + Sync + 'static;

    /// Does the work. The job has `waited` for so long in the queue.
    fn run(self, environment: &Self::Environment, waited: Duration) -> Self::Output;

    /// Gives the output of a job that will not run because the queue is full. It must not block.
    fn refuse(self) -> Self::Output;
}

/// How a job is scheduled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum JobKind {
    /// New work, which a full queue may refuse. Jobs of one `class` are expected to behave alike,
    /// so the pool learns for each class how many are worth running at once.
    New { class: usize, may_run_inline: bool },
    /// The next part of work that has begun. It goes first, and is never refused.
    Continuation { may_run_inline: bool },
}

impl JobKind {
    pub(super) fn may_run_inline(self) -> bool {
        let (Self::New { may_run_inline, .. } | Self::Continuation { may_run_inline }) = self;
        may_run_inline
    }
}
