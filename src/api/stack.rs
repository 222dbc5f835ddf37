//! Room for the parsers and interpreters of other crates, which recurse.
//!
//! Those for YAML and CEL take tens of kilobytes for each level of nesting, which is more than a worker thread has to
//! spare, and running out of stack ends the whole process.

use crate::effort::Effort;

/// Address space only: pages that are never touched cost nothing.
const STACK: usize = 64 << 20;

/// Runs `work` on a thread of its own. A panic in it becomes an error.
pub(super) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    let effort = Effort::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || effort.govern(work));
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "it could not be processed")?
    })
}
