//! The count that a divided template takes from its copies, when the members' autoscalers own those.
//!
//! A copy keeps its own count whatever its share, so the new total changes no copy that is there. It could take a
//! cluster's last replica, and with it the copy, which would lower the total again. So it never goes that low.

use flotilla_api::karmada::placement::Strategy;

/// A cluster that the template is placed in.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub share: i32,
    /// What its copy is set to run, if the member answers and has reported on the template as it is.
    pub reported: Option<i32>,
}

/// `None` leaves `count` as it is. `has_leavers` says that there are copies besides `parts`, which are on their way out.
pub fn total(count: i32, strategy: Strategy, parts: &[Part], has_leavers: bool) -> Option<i32> {
    let placed = parts.iter().map(|part| part.share).fold(0, i32::saturating_add);
    if strategy == Strategy::Duplicated || count == 0 || placed != count {
        return None;
    }
    let total = parts.iter().filter_map(|part| part.reported).fold(0, i32::saturating_add);
    if total >= count {
        return (total > count).then_some(total);
    }
    if has_leavers || parts.iter().any(|part| part.reported.is_none()) {
        return None;
    }
    let smallest = parts.iter().map(|part| part.share).filter(|share| *share > 0).min()?;
    let least = match strategy {
        Strategy::Aggregated => count - smallest + 1,
        _ => super::divide_up(count, smallest),
    };
    Some(total.max(least)).filter(|total| *total < count)
}
