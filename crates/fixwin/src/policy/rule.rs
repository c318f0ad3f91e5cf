use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;

use super::AttributeIndex;
use super::books::Books;
use super::condition::Condition;
use super::file::Missing;
use super::first_match::FirstMatch;
use super::key::KeyPart;
use super::meter::Meter;
use super::number::grouped;
use super::refusal::Refusal;
use crate::rule::{RuleId, Shape};
use crate::{Rule, StartDay};

/// A [`Rule`], and what a policy adds to it: which requests it applies to, and at what cost.
#[derive(Debug)]
pub struct PolicyRule {
    /// The name, limit and other settings that a store counts by.
    pub rule: Rule,
    /// What pages call the rule, if its name may hold a secret.
    pub safe_name: Option<String>,
    /// What the counts, usage and adjustments belong to, if that is not the name.
    pub(crate) id: Option<String>,
    /// What each value of a key is called, and whether it may be shown.
    pub key_parts: Vec<KeyPart>,
    /// The response statuses for which the charge is refunded.
    pub free_statuses: Vec<RangeInclusive<u16>>,
    /// What the rule counts instead of the request's cost.
    pub meter: Option<Arc<Meter>>,
    /// The longest that the rule holds a request which it would refuse.
    pub wait: Duration,
    /// How long a key is banned for its first offence, its second and so on. The last repeats.
    pub(crate) ban: Vec<Duration>,
    /// Counts the requests that were not free, under a rule with `ban` and `free_statuses`.
    pub(crate) failures: Option<Rule>,
    /// Counts the slots that receipts hold, under a rule with `concurrent`.
    pub(crate) held: Option<Rule>,
    /// The percentages of its limit at which a key raises an event, from the lowest.
    pub(crate) notify: Vec<u16>,
    pub(super) is_soft: bool,
    /// Made when first needed, from the finished rule.
    books: OnceLock<Books>,
    /// The attributes of the key that the policy has in `ignore_case`.
    pub(crate) caseless: Vec<String>,
    pub(crate) refusal: Option<Arc<Refusal>>,
    /// Multiplies the request's cost, or the meter's amount.
    pub(super) cost: u64,
    pub(super) per: Vec<AttributeIndex>,
    pub(super) missing: Missing,
    pub(super) when: Option<Condition>,
    pub(super) unless: Option<Condition>,
    pub(super) overrides: FirstMatch<Override>,
    /// The remedies that the rule has, in words.
    pub(super) remedies: Vec<String>,
}

/// Another limit, for the requests that match a condition.
#[derive(Debug)]
pub(super) struct Override {
    pub when: Condition,
    pub limit: u64,
    pub is_soft: bool,
}

impl AsRef<Condition> for Override {
    fn as_ref(&self) -> &Condition {
        &self.when
    }
}

impl PolicyRule {
    /// A rule with no conditions, for a front end that chooses the keys itself.
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            safe_name: None,
            id: None,
            failures: None,
            held: None,
            notify: Vec::new(),
            is_soft: false,
            books: OnceLock::new(),
            caseless: Vec::new(),
            key_parts: Vec::new(),
            free_statuses: Vec::new(),
            meter: None,
            wait: Duration::ZERO,
            ban: Vec::new(),
            refusal: None,
            cost: 1,
            per: Vec::new(),
            missing: Missing::ByAddress,
            when: None,
            unless: None,
            overrides: FirstMatch::default(),
            remedies: Vec::new(),
        }
    }

    /// The rule's name. For a log or a page, use [`label`](Self::label).
    pub fn name(&self) -> &str {
        self.rule.name()
    }

    /// What the rule's counts, usage and adjustments belong to: its `id`, or else its label.
    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(self.label())
    }

    /// The names of the attributes that make up a key.
    pub fn key_names(&self) -> Vec<String> {
        self.key_parts.iter().map(|part| part.name.clone()).collect()
    }

    /// Whether a response of `status` costs nothing under this rule.
    pub fn is_free(&self, status: StatusCode) -> bool {
        self.free_statuses.iter().any(|free| free.contains(&status.as_u16()))
    }

    /// Whether the response can change what a request is charged.
    #[inline]
    pub(crate) fn is_corrected_later(&self) -> bool {
        self.meter.is_some() || !self.free_statuses.is_empty() || self.is_concurrent()
    }

    /// Whether the rule caps the requests in flight.
    #[inline]
    pub fn is_concurrent(&self) -> bool {
        self.held.is_some()
    }

    /// Credit and events need every key to have one true count in each window.
    ///
    /// # Errors
    /// Says what the rule has that rules it out.
    pub fn require_plain_windows(&self) -> Result<(), String> {
        let obstacles = [
            ("concurrent", self.is_concurrent()),
            ("sliding", self.rule.shape == Shape::Sliding),
            ("stagger", self.rule.shape == Shape::Staggered),
            ("lease", self.rule.is_leased),
            ("newcomers", self.rule.newcomers.is_some()),
        ];
        let found = obstacles.into_iter().find(|(_, is_there)| *is_there);
        found.map_or(Ok(()), |(field, _)| {
            Err(format!("this does not work on a rule with `{field}`"))
        })
    }

    /// Whether the rule has `keep`.
    pub fn keeps_usage(&self) -> bool {
        self.rule.keep.is_some()
    }

    /// Whether it keeps each day's usage too.
    pub fn keeps_days(&self) -> bool {
        self.days().is_some()
    }

    /// The percentages in the rule's `notify`, from the lowest.
    pub fn thresholds(&self) -> &[u16] {
        &self.notify
    }

    pub(crate) fn books(&self) -> &Books {
        self.books.get_or_init(|| Books::of(self))
    }

    #[inline]
    pub(crate) fn days(&self) -> Option<&Rule> {
        self.rule.keep.and_then(|_| self.books().days.as_ref())
    }

    /// Whether each window has a table of the keys that used it.
    #[inline]
    pub(crate) fn lists_keys(&self) -> bool {
        self.rule.keep.is_some() || !self.notify.is_empty()
    }

    /// The counters of the keys that have `day` as their own, or none.
    #[inline]
    pub(crate) fn counting_from(&self, day: Option<StartDay>) -> &Rule {
        if day.is_none() { &self.rule } else { &self.books().cycle(day).own }
    }

    /// Those of the rule's counters that have this `id`.
    #[inline]
    pub(crate) fn counting_under(&self, id: RuleId) -> &Rule {
        let known = self.held.iter().chain([&self.rule]).find(|rule| rule.id == id);
        known.unwrap_or_else(|| &self.books().cycle_of(id).own)
    }

    /// The currency of the rule's meter, if it counts money.
    pub fn currency(&self) -> Option<&str> {
        self.meter.as_ref()?.currency.as_deref()
    }

    /// `amount` as the policy writes this rule's limit: `1,000`, or `50 USD`.
    pub fn written(&self, amount: u64) -> String {
        self.meter.as_ref().map_or_else(|| grouped(amount), |meter| meter.written(amount))
    }

    /// Whether the rule has a counter with no key: for everybody, or for the requests that lack one.
    pub fn has_shared_counter(&self) -> bool {
        self.key_parts.is_empty() || self.missing == Missing::Shared
    }

    /// Whether the key or any condition of this rule reads the attribute at this position of
    /// [`Policy::attributes`](super::Policy::attributes).
    pub fn looks_at(&self, attribute: AttributeIndex) -> bool {
        let mut clauses = self.conditions().flat_map(|condition| &condition.clauses);
        self.per.contains(&attribute) || clauses.any(|clause| clause.index == attribute)
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let overrides = self.overrides.iter().map(|other| &other.when);
        self.when.iter().chain(&self.unless).chain(overrides)
    }
}
