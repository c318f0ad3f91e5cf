//! What the binary's decision log, and the replay of one, need to know of a policy.

use super::{Attribute, PlannedCharge, Policy};
use crate::{Reason, Usage};

impl PlannedCharge {
    /// Why this charge did not fit, given its exceeded `usage`. A shadow rule has a reason too.
    pub fn reason(&self, usage: &Usage) -> Reason {
        self.required_attribute().map_or(usage.reason(), |_| Reason::MissingAttribute)
    }
}

impl Policy {
    /// The attribute of each clause in `exempt`, `when`, `unless` and `overrides`, with repeats.
    pub fn attributes_in_conditions(&self) -> impl Iterator<Item = &Attribute> {
        let conditions = self.exempt.iter().chain(self.rules.iter().flat_map(|it| it.conditions()));
        conditions.flat_map(|condition| &condition.clauses).map(|clause| &clause.attribute)
    }
}
