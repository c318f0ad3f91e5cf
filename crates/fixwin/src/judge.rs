//! From the readings of a check to its usages. Memory and Redis both use this, so the same counts
//! give the same decision.

use smallvec::SmallVec;

use crate::charge::{Link, Role, drawn};
use crate::usage::Reading;
use crate::{Charge, Usage};

/// The charges of one check: any slice of them, or a [`Few`].
///
/// Code that is generic over this is written once, and compiled again for each size of `Few`. There
/// it has no loops and allocates no lists, which makes a check several times faster.
pub(crate) trait Charges<'a>: Copy {
    type List<T>: AsRef<[T]> + AsMut<[T]>;

    /// Whether it is known that no charge's answer depends on another's.
    const ARE_INDEPENDENT: bool;

    fn all(&self) -> &[Charge<'a>];

    /// Call it through [`each`].
    fn list<T>(self, item: impl FnMut(usize) -> T) -> Self::List<T>;
}

/// A list with one item for each charge, made in order from the charge's position.
macro_rules! each {
    ($charges:expr, |$index:pat_param| $item:expr) => {
        $charges.list(
            #[inline(always)]
            |$index| $item,
        )
    };
}
pub(crate) use each;

impl<'a> Charges<'a> for &[Charge<'a>] {
    type List<T> = Vec<T>;
    const ARE_INDEPENDENT: bool = false;

    fn all(&self) -> &[Charge<'a>] {
        self
    }

    fn list<T>(self, item: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.len()).map(item).collect()
    }
}

/// Up to four charges under different rules, none of them an alternative or linked. Most checks are like that.
#[derive(Clone, Copy)]
pub(crate) struct Few<'c, 'a, const N: usize>(pub &'c [Charge<'a>; N]);

impl<'c, 'a, const N: usize> Few<'c, 'a, N> {
    #[inline(always)]
    pub fn of(charges: &'c [Charge<'a>]) -> Option<Self> {
        let charges: &[_; N] = charges.as_array()?;
        let is_independent = |index: usize| {
            let charge = &charges[index];
            charge.role != Role::Alternative
                && charge.link == Link::Alone
                && charges[..index].iter().all(|earlier| earlier.rule.id != charge.rule.id)
        };
        (0..N).all(is_independent).then_some(Self(charges))
    }
}

/// `array::from_fn` would do for every size, but the compiler does not unroll its loop.
macro_rules! few_charges {
    ($size:literal: $($index:literal),*) => {
        impl<'a> Charges<'a> for Few<'_, 'a, $size> {
            type List<T> = [T; $size];
            const ARE_INDEPENDENT: bool = true;

            #[inline(always)]
            fn all(&self) -> &[Charge<'a>] {
                self.0
            }

            #[inline(always)]
            fn list<T>(self, mut item: impl FnMut(usize) -> T) -> [T; $size] {
                [$(item($index)),*]
            }
        }
    };
}

few_charges!(1: 0);
few_charges!(2: 0, 1);
few_charges!(3: 0, 1, 2);
few_charges!(4: 0, 1, 2, 3);

/// One usage for each charge, from a reading that was taken before anything was spent.
#[inline(always)]
pub(crate) fn judge<'a, C: Charges<'a>>(
    check: C,
    read: impl Fn(usize) -> Reading,
) -> C::List<Usage> {
    let charges = check.all();
    let mut list =
        each!(check, |index| Usage::judge(&charges[index], charges[index].needed(), &read(index)));
    let usages = list.as_mut();
    if !C::ARE_INDEPENDENT {
        let repeats = repeats_a_rule(check);
        for index in (0..charges.len()).filter(|&it| repeats || charges[it].link != Link::Alone) {
            usages[index] = judge_after(&usages[..index], charges, &read);
        }
        require_best_alternative(usages);
    }
    list
}

/// Marks every charge that fits as spent. The request must be allowed.
#[inline(always)]
pub(crate) fn record_spent<'a>(check: impl Charges<'a>, usages: &mut [Usage]) {
    let (charges, repeats) = (check.all(), repeats_a_rule(check));
    each!(check, |index| {
        let charge = &charges[index];
        if !usages[index].is_exceeded() {
            let cost = own_cost(charge, &usages[index]);
            let rise = if repeats { fitting_cost(charge, charges, usages) } else { cost };
            usages[index].spend(cost, rise);
        }
    });
}

/// What a charge that fits adds to its own counter.
#[inline(always)]
fn own_cost(charge: &Charge<'_>, usage: &Usage) -> u64 {
    if charge.link == Link::Reserve { usage.drawn } else { charge.cost - usage.drawn }
}

/// Only charges under one rule add up. To compare every pair regardless would make a check of many
/// rules quadratic.
#[inline(always)]
fn repeats_a_rule<'a, C: Charges<'a>>(check: C) -> bool {
    if C::ARE_INDEPENDENT || check.all().len() < 2 {
        return false;
    }
    let mut rules: SmallVec<[_; 8]> = check.all().iter().map(|charge| charge.rule.id).collect();
    rules.sort_unstable();
    rules.array_windows().any(|[a, b]| a == b)
}

/// Judges the charge that follows `earlier`. A gate sees the counts from before the check. Any other
/// charge comes on top of the earlier ones.
#[inline(always)]
fn judge_after(
    earlier: &[Usage],
    charges: &[Charge<'_>],
    read: impl Fn(usize) -> Reading,
) -> Usage {
    let index = earlier.len();
    let (charge, mut reading) = (&charges[index], read(index));
    if charge.link == Link::Reserve {
        let mut usage = Usage::judge(charge, 0, &reading);
        usage.drawn = earlier.last().map_or(0, |before| before.drawn);
        return usage;
    }
    let pending_on =
        |it: &Charge<'_>| if charge.is_gate() { 0 } else { fitting_cost(it, charges, earlier) };
    let pending = pending_on(charge);
    if pending > 0 {
        // An earlier charge has brought this key in, so it needs no second slot.
        reading.allowance = None;
    } else if !charge.is_gate() {
        reading.deduct_admitted(newcomer_slots_taken(charge, charges, earlier));
    }
    let room = |it: &Charge<'_>, used| it.limit.saturating_sub(used).saturating_sub(pending_on(it));
    let reserves = (index + 1..charges.len()).take_while(|&it| charges[it].link == Link::Reserve);
    let reserves_room = reserves.map(|it| room(&charges[it], read(it).used));
    let covered = drawn(charge.needed(), room(charge, reading.used), reserves_room);
    let needed = match charge.needed() - covered {
        0 => 0,
        rest => rest.saturating_add(pending),
    };
    let mut usage = Usage::judge(charge, needed, &reading);
    usage.drawn = if usage.is_exceeded() { 0 } else { covered.min(charge.cost) };
    usage
}

/// The best alternative stands for them all: one that fits, or else the one that will fit first.
/// Making it required refuses the request exactly when none fits.
#[inline]
fn require_best_alternative(usages: &mut [Usage]) {
    let alternatives = usages.iter_mut().filter(|usage| usage.role == Role::Alternative);
    if let Some(best) = alternatives.min_by_key(|usage| (usage.is_exceeded(), usage.wait_order())) {
        best.role = Role::Required;
    }
}

/// How many of the charges judged so far bring a new key to the rule of `charge`.
fn newcomer_slots_taken(charge: &Charge<'_>, charges: &[Charge<'_>], usages: &[Usage]) -> u64 {
    let takes_slot = |(usage, other): &(&Usage, &Charge<'_>)| {
        usage.rule == charge.rule.id
            && usage.is_newcomer()
            && !usage.is_exceeded()
            && !other.is_gate()
    };
    usages.iter().zip(charges).filter(takes_slot).count() as u64
}

/// The total cost of the charges judged so far that fit and name the same counter as `charge`.
/// One check may name a counter more than once.
#[inline]
fn fitting_cost(charge: &Charge<'_>, charges: &[Charge<'_>], usages: &[Usage]) -> u64 {
    let judged = usages.iter().zip(charges).filter(|(usage, _)| usage.rule == charge.rule.id);
    let fitting =
        judged.filter(|(usage, other)| !usage.is_exceeded() && other.has_same_counter(charge));
    fitting.map(|(usage, other)| own_cost(other, usage)).sum()
}
