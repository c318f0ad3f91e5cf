//! Everything about one client: its counters, their limits, and what refuses it.

use fixwin::admin::Change;
use fixwin::policy::{Attribute, PlannedCharge};
use fixwin::policy::{KeyPart, Shown};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::adjustments::AdjustmentBody;
use super::counters::is_held_back;
use super::listed::{self, ListedKey};
use super::rules::{Rules, SourcedRule};
use crate::serve::node::Node;
use crate::serve::observe::Refusals;
use crate::serve::openapi::{AdminErrors, BodyErrors};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::wire::{Attributes, hex};

const MAX_COUNTERS: usize = 200;

/// A client: what is known of its requests, or a key that is listed under a rule.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomerQuery {
    /// A value may be a short digest, as pages show it. A null says that the requests have none.
    #[serde(default)]
    attributes: Attributes,
    /// The rule that `key` is listed under. Without `key`, only this rule's counter is given.
    rule: Option<String>,
    /// The digest of a key.
    #[schema(pattern = "^[0-9a-fA-F]{1,32}$")]
    key: Option<String>,
}

/// What the node knows of a client.
#[derive(Serialize, ToSchema)]
struct CustomerBody {
    /// Whether an entry of `exempt` matches the attributes.
    exempt: bool,
    /// A block that matches the attributes.
    block: Option<AdjustmentBody>,
    /// The client's counters, whether or not their rules' conditions match, and then the shared ones.
    counters: Vec<CustomerCounter>,
    /// How many counters are left out, past the first 200.
    more: usize,
}

/// One counter of a client.
#[derive(Serialize, ToSchema)]
struct CustomerCounter {
    rule: String,
    description: String,
    shadow: bool,
    /// That of the rule's meter, such as `USD`. The amounts are then millionths of it.
    currency: Option<String>,
    /// Whether the rule caps the requests in flight.
    concurrent: bool,
    /// The key's digest, or null for a counter that everybody shares.
    key: Option<String>,
    /// The key as pages show it.
    label: String,
    /// Null while the store is down, as is `reset`.
    used: Option<u64>,
    /// Epoch seconds, rounded up.
    reset: Option<u64>,
    /// When the key's window began, in epoch seconds.
    start: u64,
    /// What is left of it. Null if the key was never granted any, or the store is down.
    credit: Option<u64>,
    /// Whether requests pass over the limit too.
    soft: bool,
    /// With top-ups. Null if it depends on the attributes in `needs`.
    limit: Option<u64>,
    /// The attributes that are not given, and that overrides look at.
    needs: Vec<String>,
    /// What sets the limit before top-ups: `rule`, `override` or `own_limit`.
    source: &'static str,
    /// The limit that the rule or its override sets.
    policy_limit: u64,
    /// The condition of the override that matches.
    override_when: Option<String>,
    /// The key's own limits, and then its top-ups, credit and billing day.
    adjustments: Vec<AdjustmentBody>,
    ban: Option<AdjustmentBody>,
    /// Whether the key shares a counter with others, because the rule is at `max_keys`.
    overflow: bool,
    /// Whether the key is new, and `newcomers` admits no more in this window.
    held_back: bool,
    /// Those on this node, newest first.
    refusals: Vec<Refusals>,
}

type Counters<'r> = Vec<(SourcedRule<'r>, PlannedCharge)>;

/// Show a client's use and true limit under every rule, with its bans, block and recent refusals.
#[utoipa::path(post, path = "/v1/customer", request_body = CustomerQuery, security(("admin" = [])), responses(
    (status = 200, description = "The client", body = CustomerBody),
    (status = 404, description = "There is no such rule, or no listed key has a short digest", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn customer(node: &Node, mut query: CustomerQuery) -> Result<Reply, Problem> {
    let rules = Rules::of(node);
    let found = query.counters(node, &rules)?;
    let attributes = &query.attributes;
    let mut counters = Vec::new();
    for (under, charge) in found.iter().take(MAX_COUNTERS) {
        let needs = rules.deciding(charge, attributes);
        counters.push(CustomerCounter::read(node, *under, charge.clone(), needs).await);
    }
    let body = CustomerBody {
        exempt: rules.policy.explain(attributes).exempt,
        block: node.engine.planner().block_on(attributes).map(|it| AdjustmentBody::new(node, &it)),
        more: found.len() - counters.len(),
        counters,
    };
    Ok(reply::json(StatusCode::OK, &body))
}

impl CustomerQuery {
    /// Also takes the short digests out of the attributes, since they are no request's values.
    fn counters<'r>(&mut self, node: &Node, rules: &'r Rules) -> Result<Counters<'r>, Problem> {
        let named = self.rule.as_deref().map(|name| rules.named(name)).transpose()?;
        let listed = match (named, &self.key) {
            (Some(under), Some(key)) => {
                vec![listed::find(node, rules, under, listed::parse_digest(key)?)]
            }
            (Some(under), None) => {
                return Ok(vec![(under, rules.counter(under, &self.attributes)?)]);
            }
            (None, Some(_)) => return Err(Problem::bad_request("rule: a key needs its rule")),
            (None, None) => self.take_short_digests(node, rules)?,
        };

        let mut counters = Counters::new();
        for under in rules.all() {
            let mut keys: Vec<_> =
                listed.iter().filter(|key| key.under.shares_keys_with(under)).collect();
            keys.dedup_by_key(|key| key.digest);
            if keys.is_empty() {
                counters.extend(self.counter_under(rules, under).map(|charge| (under, charge)));
            }
            for key in keys {
                counters
                    .push((under, rules.counter_of_key(under.rule, key.key(), &self.attributes)));
            }
        }
        counters.sort_by_key(|(_, charge)| charge.key.digest().is_none());
        Ok(counters)
    }

    /// The counter that the attributes name, or the one that everybody shares.
    fn counter_under(&self, rules: &Rules, under: SourcedRule<'_>) -> Option<PlannedCharge> {
        let charge = rules.counter(under, &self.attributes).ok()?;
        let parts = &under.rule.key_parts;
        let is_given = |part: &KeyPart| self.attributes.value(&part.name).is_some();
        let is_named = charge.missing_attribute().is_none() && parts.iter().any(is_given);
        (parts.is_empty() || is_named).then_some(charge)
    }

    /// The listed keys that the short digests among the attributes stand for.
    fn take_short_digests<'r>(
        &mut self,
        node: &Node,
        rules: &'r Rules,
    ) -> Result<Vec<ListedKey<'r>>, Problem> {
        let hides = |under: SourcedRule<'_>, attribute: &Attribute| {
            let mut hidden = under.rule.key_parts.iter().filter(|it| it.shown == Shown::AsDigest);
            hidden.any(|part| part.name.parse().as_ref() == Ok(attribute))
        };
        let digests = self.attributes.take_if(|attribute, value| {
            listed::is_short_digest(value) && rules.all().any(|under| hides(under, attribute))
        });
        let mut all = Vec::new();
        for (attribute, digest) in digests {
            let has_digest =
                |label: &str| label.split(' ').any(|it| it.eq_ignore_ascii_case(&digest));
            let mut keys = listed::search(node, rules, |_, label| has_digest(label));
            keys.retain(|key| hides(key.under, &attribute));
            if keys.is_empty() {
                let message = format!(
                    "attributes: {attribute} is a digest, and this node remembers no key that has \
                     it; give the value itself"
                );
                return Err(Problem::new(StatusCode::NOT_FOUND, message));
            }
            all.extend(keys);
        }
        all.sort_by_key(|key| key.digest);
        Ok(all)
    }
}

impl CustomerCounter {
    async fn read(
        node: &Node,
        under: SourcedRule<'_>,
        charge: PlannedCharge,
        mut needs: Vec<String>,
    ) -> Self {
        let (admin, policy_limit) = (node.engine.admin(), charge.limit);
        let override_when = charge.override_condition();
        let mut source = if override_when.is_some() { "override" } else { "rule" };
        let now = node.engine.store().now();
        let mut adjustments = Vec::new();
        let mut ban = None;
        for adjustment in admin.adjustments_of(&charge).into_iter().filter(|it| it.is_in_force(now))
        {
            let body = AdjustmentBody::new(node, &adjustment);
            match adjustment.change {
                Change::Limit { .. } => {
                    source = "own_limit";
                    needs.clear();
                    adjustments.insert(0, body);
                }
                Change::Ban { .. } => ban = Some(body),
                _ => adjustments.push(body),
            }
        }
        let usage = admin.usage_of(&charge).await;
        let key = charge.key.digest();
        Self {
            rule: under.rule.label().to_owned(),
            description: under.describe(),
            shadow: charge.rule().is_shadow(),
            currency: under.rule.currency().map(str::to_owned),
            concurrent: under.rule.is_concurrent(),
            key: key.map(hex),
            label: charge.key_label(),
            used: usage.map(|usage| usage.used()),
            reset: usage.map(|usage| usage.reset().as_secs_ceil()),
            start: admin.window_of(&charge).start.as_secs_ceil(),
            credit: usage.and_then(|usage| usage.credit()),
            soft: charge.is_soft,
            limit: needs.is_empty().then(|| admin.limit_of(&charge)),
            needs,
            source,
            policy_limit,
            override_when,
            adjustments,
            ban,
            overflow: usage.is_some_and(|usage| usage.is_overflow()),
            held_back: usage.as_ref().is_some_and(is_held_back),
            refusals: node.metrics.recent_refusals.lock().of(charge.rule(), key),
        }
    }
}
