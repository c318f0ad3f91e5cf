//! A rule's `concurrent` and `hold`.

use std::time::Duration;

use super::values::{read, whole};
use crate::engine::SLOT_LIFE;
use crate::policy::file::{RuleEntry, Text};
use crate::policy::number;
use crate::policy::rule::PolicyRule;
use crate::policy::yaml::Mistake;
use crate::rule::Unit;
use crate::{Limit, Window};

const DEFAULT_HOLD: Duration = Duration::from_secs(5 * 60);
/// A receipt cannot be settled after this.
const MAX_HOLD_SECS: u64 = 3600;

pub fn limit(entry: &RuleEntry, cap: &Text) -> Result<Limit, Mistake> {
    let fields_of_windows = [
        ("limit", entry.limit.is_some()),
        ("window", entry.window.is_some()),
        ("timezone", entry.timezone.is_some()),
        ("starts_on", entry.starts_on.is_some()),
        ("cost", entry.cost.is_some()),
        ("meter", entry.meter.is_some()),
        ("ban", entry.ban.is_some()),
        ("free_statuses", entry.free_statuses.is_some()),
        ("sliding", entry.sliding.is_some()),
        ("stagger", entry.stagger.is_some()),
        ("retry_jitter", entry.retry_jitter.is_some()),
        ("newcomers", entry.newcomers.is_some()),
        ("lease", entry.lease.is_some()),
        ("keep", entry.keep.is_some()),
    ];
    if let Some((field, _)) = fields_of_windows.into_iter().find(|(_, is_given)| *is_given) {
        let cause =
            format!("this caps the requests in flight, so `{field}` belongs on another rule");
        return Err(Mistake::new(cap, "concurrent", cause));
    }
    let amount = whole(cap, "concurrent", 0..=Limit::MAX_AMOUNT)?;
    let limit = Window::new(SLOT_LIFE).and_then(|window| Limit::new(amount, window));
    limit.map_err(|cause| Mistake::new(cap, "concurrent", cause))
}

/// The rule must have all its other fields already.
pub fn apply(entry: &RuleEntry, mut rule: PolicyRule) -> Result<PolicyRule, Mistake> {
    let hold = entry.hold.as_ref().map(|it| read(it, "hold", parse_hold)).transpose()?;
    let Some(cap) = &entry.concurrent else {
        let cause = "only a rule with `concurrent` has slots to hold";
        return entry.hold.as_ref().map_or(Ok(rule), |it| Err(Mistake::new(it, "hold", cause)));
    };
    let mistake = |cause| Mistake::new(cap, "concurrent", cause);
    rule.rule = rule.rule.sliding().map_err(mistake)?;
    rule.rule.unit = Unit::Slots;
    let hold = Window::new(hold.unwrap_or(DEFAULT_HOLD)).and_then(|it| Limit::new(0, it));
    rule.held = Some(rule.rule.companion("held", hold.map_err(mistake)?));
    Ok(rule)
}

fn parse_hold(text: &str) -> Result<Duration, &'static str> {
    let hold = number::duration(text).ok().filter(|it| (1..=MAX_HOLD_SECS).contains(&it.as_secs()));
    hold.ok_or("write a length from 1s to 1h, such as 5m")
}
