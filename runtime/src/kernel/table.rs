//! The in-memory cache of one device: from a call's key to its loaded kernel.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::{Arguments, Key};
use crate::Result;
use crate::lock::lock;

/// A warning is logged at this many specialisations of one kernel, and at each doubling.
const SUSPICIOUS_COUNT: usize = 256;

/// The bits of a hash that choose among a node's children.
const DIGIT_BITS: u32 = 4;

/// A hash trie that only grows, so a warm launch reads it with no lock.
pub(crate) struct Table<M> {
    root: Slot<M>,
    /// Held while a module is loaded, so that none is loaded twice.
    counts: Mutex<FxHashMap<TypeId, usize>>,
}

type Slot<M> = OnceLock<Box<Node<M>>>;

struct Node<M> {
    hash: u64,
    entry: Arc<Entry<M>>,
    children: [Slot<M>; 1 << DIGIT_BITS],
}

pub(crate) struct Entry<M> {
    key: Key,
    pub module: M,
}

impl<M> Entry<M> {
    /// Whether the call is to this kernel with these constants, whatever its tensors are like.
    #[inline(always)]
    pub fn has_constants_of(&self, arguments: &Arguments<'_>) -> bool {
        let Key { instantiation, constants, .. } = &self.key;
        *instantiation == arguments.instantiation
            && constants.len() == arguments.constants.len()
            && constants.iter().zip(&arguments.constants).all(|(kept, given)| given.equals(&**kept as &dyn Any))
    }

    #[inline(always)]
    fn matches(&self, arguments: &Arguments<'_>) -> bool {
        self.has_constants_of(arguments) && self.key.facts.iter().eq(&arguments.facts)
    }
}

impl<M> Default for Table<M> {
    fn default() -> Self {
        Table { root: Slot::new(), counts: Mutex::default() }
    }
}

impl<M> Table<M> {
    /// Where the call's entry is, or belongs.
    #[inline]
    fn slot(&self, arguments: &Arguments<'_>) -> Result<&Node<M>, &Slot<M>> {
        let (mut slot, hash, mut digits) = (&self.root, arguments.hash(), arguments.hash());
        while let Some(node) = slot.get() {
            if node.hash == hash && node.entry.matches(arguments) {
                return Ok(node);
            }
            (slot, digits) = (&node.children[digits as usize % node.children.len()], digits >> DIGIT_BITS);
        }
        Err(slot)
    }

    #[inline]
    pub fn get(&self, arguments: &Arguments<'_>) -> Option<&Arc<Entry<M>>> {
        self.slot(arguments).ok().map(|node| &node.entry)
    }

    /// Adds the module that `load` makes, unless another thread has added one for this key.
    pub fn insert(
        &self,
        name: &str,
        arguments: &Arguments<'_>,
        load: impl FnOnce() -> Result<M>,
    ) -> Result<Arc<Entry<M>>> {
        let mut counts = lock(&self.counts);
        let vacant = match self.slot(arguments) {
            Ok(node) => return Ok(node.entry.clone()),
            Err(vacant) => vacant,
        };
        let entry = Arc::new(Entry { key: Key::of(arguments), module: load()? });
        vacant.get_or_init(|| {
            Box::new(Node { hash: arguments.hash(), entry: entry.clone(), children: Default::default() })
        });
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
    fn constants_with_one_hash_keep_their_own_entries() {
        #[derive(Clone, PartialEq, Eq)]
        struct Alike(usize);
        impl std::hash::Hash for Alike {
            fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
        }
        let table = Table::default();
        for (turn, number) in (0..100).map(|turn| (turn, Alike(turn % 50))) {
            let mut arguments = Arguments::new();
            arguments.constant(&number);
            assert_eq!(table.get(&arguments).map(|entry| entry.module), turn.checked_sub(50));
            assert_eq!(table.insert("scale", &arguments, || Ok(turn)).unwrap().module, number.0);
        }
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
