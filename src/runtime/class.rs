//! What the queue is told about a job.

/// Jobs that are expected to behave alike. Classes take turns for the workers, and the runtime learns
/// for each whether its jobs are quick, and how many are worth running at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Class {
    /// Any small number. The runtime knows no more of a route than this.
    pub route: usize,
    /// The job is the next part of work that has begun. It goes first, and is never refused.
    pub is_continuation: bool,
    /// A client decides how long such jobs hold their workers, so they never get all of them.
    pub is_paced_by_client: bool,
}

impl Class {
    /// The class of a route's new work, which a full queue may refuse.
    pub fn new(route: usize) -> Self {
        Self { route, is_continuation: false, is_paced_by_client: false }
    }

    pub(super) fn index(self) -> usize {
        4 * self.route
            + 2 * usize::from(self.is_continuation)
            + usize::from(self.is_paced_by_client)
    }
}

/// Some classes, in a form that needs no allocation. It may seem to contain others as well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ClassSet(u64);

impl ClassSet {
    pub fn with(self, class: Class) -> Self {
        // The divisor is prime, so that the same class of different routes uses all of the bits.
        Self(self.0 | 1 << (class.index() % 61))
    }

    pub fn may_contain(self, class: Class) -> bool {
        self.0 != 0 && self.with(class) == self
    }
}

/// A limit that the jobs of one or more classes share. A job starts only when each of its limits has
/// a free place. It keeps those places after its end, until its [`Place`] is dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConcurrencyLimit {
    /// A small number that tells the limits apart.
    pub id: usize,
    pub places: usize,
}

/// A place in some limit, which is given back when this is dropped.
pub(crate) type Place = Box<dyn Send>;
