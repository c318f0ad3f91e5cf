//! The sizing in words, and as a policy. The command line and the playground show the same text.

use serde::Serialize;

use super::{Demand, Scenario, Sizing};
use crate::number::{grouped, rounded};

#[derive(Debug, Serialize)]
pub struct Step {
    pub title: &'static str,
    pub working: String,
    pub result: String,
}

impl Demand {
    pub fn steps(&self, sizing: &Sizing) -> Vec<Step> {
        let step = |title, working, result| Step { title, working, result };
        let per_second = |rate| format!("{} req/s", rounded(rate));
        let exact = |rate: f64| {
            if rate < 1.0 { rounded(rate) } else { crate::number::with_decimals(rate, 2) }
        };
        let (dau, limit, window) = (grouped(self.dau), grouped(sizing.limit), &self.window);
        let (average, allowed, live) =
            (exact(sizing.average_rps), exact(sizing.allowed_rps), exact(sizing.live_rps));
        let used_up = sizing.exhausted_after_s.filter(|after| *after < sizing.window_s);
        vec![
            step(
                "Average rate",
                format!("{dau} users × {} requests ÷ 86,400 s", self.requests_per_user),
                per_second(sizing.average_rps),
            ),
            step("Peak rate", format!("{average} × {}", self.peak), per_second(sizing.peak_rps)),
            step("Allowed rate r", "the peak rate".to_owned(), per_second(sizing.allowed_rps)),
            step(
                "Limit L",
                format!("{allowed} × {} s, rounded up", sizing.window_s),
                format!("{limit} per {window}"),
            ),
            step(
                "Arriving now",
                format!("{average} × (1 + {} ÷ 2)", self.attack),
                format!("{} = {:.2} r", per_second(sizing.live_rps), sizing.load),
            ),
            step(
                "Window used up after",
                format!("{limit} ÷ {live}"),
                used_up.map_or("never".to_owned(), |after| format!("{} s", rounded(after))),
            ),
        ]
    }

    /// The global rule, and a per-client rule if there is a limit for it.
    pub fn policy(&self, sizing: &Sizing) -> String {
        self.policy_of(self.user_limit, Some(sizing.limit))
    }

    fn policy_of(&self, user_limit: Option<u64>, global_limit: Option<u64>) -> String {
        let rule = |name, limit| {
            format!("  - name: {name}\n    limit: {limit}\n    window: {}\n", self.window)
        };
        let per_client = user_limit.map(|limit| rule("per-client", limit) + "    per: ip\n");
        let global = global_limit.map(|limit| rule("global", limit));
        format!("rules:\n{}{}", per_client.unwrap_or_default(), global.unwrap_or_default())
    }
}

impl Scenario {
    /// The rules that the simulation runs.
    pub fn policy(&self, sizing: &Sizing) -> String {
        self.demand.policy_of(self.user_limit(sizing), self.global_limit(sizing))
    }
}

impl Sizing {
    /// What one shared counter of L does to the traffic that is arriving.
    pub fn outlook(&self) -> String {
        let traffic = match self.exhausted_after_s.filter(|_| self.refusing_s > 0.0) {
            Some(after) => format!(
                "One shared counter fills after {} s and refuses everybody for the other {} s of each window: {}% of \
                 all requests, the ordinary users' too.",
                rounded(after),
                rounded(self.refusing_s),
                rounded(self.refused_share * 100.0),
            ),
            None => {
                "The traffic fits within the limit, so only a chance burst is refused.".to_owned()
            }
        };
        format!(
            "{traffic} Around a boundary, up to {} requests (2 L) can pass back to back.",
            grouped(self.boundary_burst)
        )
    }
}
