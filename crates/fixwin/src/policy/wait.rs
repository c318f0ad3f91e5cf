//! How long a plan may be held until it fits.

use std::time::Duration;

use super::{Plan, number};

/// What holds a plan that would be refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Never,
    /// Each rule, for up to its own `wait`.
    ByRule,
    /// Any rule, for up to this many milliseconds.
    UpTo(u16),
}

impl Plan {
    /// The longest wait. With the time that an upstream may take to answer, it stays within the
    /// time for which the server keeps a silent connection.
    pub const MAX_WAIT: Duration = Duration::from_secs(60);

    /// Has [`Engine::decide`](crate::Engine::decide) hold the request until it fits, for up to
    /// `max_wait` or [`MAX_WAIT`](Self::MAX_WAIT), whichever is less. This replaces the `wait` of every
    /// rule, so with zero the request never waits. See [`Backend::wait`](crate::Backend::wait).
    ///
    /// ```
    /// use fixwin::{Engine, MemoryStore};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = "rules: [{ name: core, limit: 1, window: 50ms, per: user }]";
    /// let engine = Engine::new(policy.parse()?, MemoryStore::new());
    /// let plan = engine.plan(&[("user", "ann")])?.wait(Duration::from_secs(30));
    /// for _ in 0..3 {
    ///     assert!(engine.decide(&plan).await.is_allowed());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn wait(mut self, max_wait: Duration) -> Self {
        const { assert!(Self::MAX_WAIT.as_millis() <= u16::MAX as u128) };
        self.wait = match max_wait.min(Self::MAX_WAIT).as_millis() as u16 {
            0 => Wait::Never,
            millis => Wait::UpTo(millis),
        };
        self
    }

    /// The longest that the charge at `index` may hold the request.
    pub(crate) fn max_wait(&self, index: usize) -> Duration {
        match self.wait {
            Wait::Never => Duration::ZERO,
            Wait::ByRule => self.charges[index].rule.wait,
            Wait::UpTo(millis) => Duration::from_millis(millis.into()),
        }
    }
}

/// Reads the `wait` of a rule or of a check: from 0 to [`Plan::MAX_WAIT`].
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    let wait = number::delay(text).ok().filter(|wait| *wait <= Plan::MAX_WAIT);
    let most = Plan::MAX_WAIT.as_secs();
    wait.ok_or_else(|| format!("must be a length of time from 0s to {most}s, such as 500ms or 30s"))
}
