//! The in-memory cache of one device: from a call's key to its loaded kernel.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, RwLock};

use rustc_hash::FxHashMap;

use super::{Arguments, Key};
use crate::Result;
use crate::lock::{lock, read, write};

/// A warning is logged at this many specialisations of one kernel, and at each doubling.
const SUSPICIOUS_COUNT: usize = 256;

pub(crate) struct Table<M> {
    by_hash: RwLock<FxHashMap<u64, Vec<Arc<Entry<M>>>>>,
    /// Held while a module is loaded, so that none is loaded twice.
    counts: Mutex<FxHashMap<TypeId, usize>>,
}

pub(crate) struct Entry<M> {
    key: Key,
    pub module: M,
}

impl<M> Entry<M> {
    /// Whether the call is to this kernel with these constants, whatever its tensors are like.
    pub fn has_constants_of(&self, arguments: &Arguments<'_>) -> bool {
        let Key { instantiation, constants, .. } = &self.key;
        *instantiation == arguments.instantiation
            && constants.len() == arguments.constants.len()
            && constants.iter().zip(&arguments.constants).all(|(kept, given)| given.equals(&**kept as &dyn Any))
    }

    fn matches(&self, arguments: &Arguments<'_>) -> bool {
        self.has_constants_of(arguments) && self.key.facts[..] == arguments.facts[..]
    }
}

impl<M> Default for Table<M> {
    fn default() -> Self {
        Table { by_hash: RwLock::default(), counts: Mutex::default() }
    }
}

impl<M> Table<M> {
    pub fn get(&self, arguments: &Arguments<'_>) -> Option<Arc<Entry<M>>> {
        read(&self.by_hash).get(&arguments.hash())?.iter().find(|entry| entry.matches(arguments)).cloned()
    }

    /// Adds the module that `load` makes, unless another thread has added one for this key.
    pub fn insert(
        &self,
        name: &str,
        arguments: &Arguments<'_>,
        load: impl FnOnce() -> Result<M>,
    ) -> Result<Arc<Entry<M>>> {
        let mut counts = lock(&self.counts);
        if let Some(entry) = self.get(arguments) {
            return Ok(entry);
        }
        let entry = Arc::new(Entry { key: Key::of(arguments), module: load()? });
        write(&self.by_hash).entry(arguments.hash()).or_default().push(entry.clone());
        let count = counts.entry(arguments.instantiation).or_default();
        *count += 1;
        if *count >= SUSPICIOUS_COUNT && count.is_power_of_two() {
            tracing::warn!("kernel `{name}` has {count} specialisations; is a constant really a run-time `Val`?");
        }
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tracing::span::{Attributes, Id, Record};

    use super::*;

    struct CountWarnings(Arc<AtomicUsize>);

    impl tracing::Subscriber for CountWarnings {
        fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
            *metadata.level() == tracing::Level::WARN
        }
        fn event(&self, _: &tracing::Event<'_>) {
            self.0.fetch_add(1, Relaxed);
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    #[test]
    fn a_length_passed_as_a_constant_is_logged() {
        let (table, warnings) = (Table::default(), Arc::new(AtomicUsize::new(0)));
        let _subscribed = tracing::subscriber::set_default(CountWarnings(warnings.clone()));
        let warnings_after = |lengths: std::ops::Range<usize>| {
            for length in lengths {
                let mut arguments = Arguments::new();
                arguments.constant(&length);
                assert_eq!(table.insert("scale", &arguments, || Ok(length)).unwrap().module, length);
            }
            warnings.load(Relaxed)
        };
        assert_eq!([0..255, 0..255, 255..500, 500..600].map(warnings_after), [0, 0, 1, 2]);
    }
}
