//! C++ identifiers that stay close to the user's Rust names, and never clash or hide one another.

use rustc_hash::{FxHashMap, FxHashSet};

use super::types;
use crate::ir::DType;

/// The stem of values that have neither a name nor a purpose. They are numbered from the first.
pub const TEMPORARY: &str = "t";

/// The keywords of C++, and the macros and types in lower case that NVRTC defines.
const RESERVED: &str = "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t \
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit \
    continue decltype default defined delete do double dynamic_cast else enum explicit export extern false float for \
    friend goto if inline int linux long mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq \
    private protected public register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename typeof \
    union unix unsigned using va_arg va_copy va_end va_start virtual void volatile wchar_t while xor xor_eq";

/// `name` in ASCII, without the leading or doubled underscores that C++ keeps for itself.
pub fn identifier(name: &str) -> String {
    let words = name.trim_start_matches("r#").split(|c: char| !c.is_ascii_alphanumeric());
    let joined = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if joined.starts_with(|c: char| c.is_ascii_alphabetic()) { joined } else { format!("v{joined}") }
}

/// `name`, after that of what it belongs to.
pub fn qualified(owner: Option<&str>, name: &str) -> String {
    owner.map_or(name.into(), |owner| format!("{owner}_{name}"))
}

fn is_reserved(name: &str) -> bool {
    // CUDA's own variables and macros, such as `threadIdx` and `NULL`, have capitals.
    let has_capitals = name.len() > 2 && name.contains(|c: char| c.is_ascii_uppercase());
    let is_type = |&ty: &DType| ty.name() == name || name.ends_with(['2', '4']) && is_vector_of(ty, name);
    has_capitals || DType::ALL.iter().any(is_type) || RESERVED.split(' ').any(|word| word == name)
}

fn is_vector_of(ty: DType, name: &str) -> bool {
    [2, 4].into_iter().any(|len| types::vector(ty, len) == name)
}

#[derive(Default)]
pub struct Names {
    in_scope: FxHashSet<String>,
    ever_given: FxHashSet<String>,
    /// For each name asked for: its safe form, and how many numbered forms are known to be in scope.
    stems: FxHashMap<String, (String, u32)>,
    /// The names in scope, oldest first, each with what was asked for and that stem's count before.
    given: Vec<(String, String, u32)>,
}

impl Names {
    pub fn without(taken: Vec<String>) -> Names {
        Names { in_scope: taken.into_iter().collect(), ..Names::default() }
    }

    /// A name like `wanted` that is free until the current block ends.
    pub fn local(&mut self, wanted: &str) -> String {
        let (stem, count) = self.stems.entry(wanted.into()).or_insert_with(|| {
            let stem = identifier(wanted);
            (if is_reserved(&stem) { stem + "_" } else { stem }, 0)
        });
        let count_before = *count;
        let name = loop {
            let name = match *count {
                number if stem == TEMPORARY => format!("{stem}{number}"),
                0 => stem.clone(),
                number => format!("{}_{number}", stem.trim_end_matches('_')),
            };
            *count += 1;
            if self.in_scope.insert(name.clone()) {
                break name;
            }
        };
        self.ever_given.insert(name.clone());
        self.given.push((name.clone(), wanted.into(), count_before));
        name
    }

    pub fn was_given(&self, name: &str) -> bool {
        self.ever_given.contains(name)
    }

    /// Marks the start of a block, for [`Names::leave`].
    pub fn enter(&self) -> usize {
        self.given.len()
    }

    pub fn leave(&mut self, mark: usize) {
        for (name, wanted, count_before) in self.given.drain(mark..).rev() {
            self.in_scope.remove(&name);
            self.stems.entry(wanted).and_modify(|(_, count)| *count = count_before);
        }
    }
}
