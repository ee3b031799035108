//! The stack of device functions being traced. `#[track_caller]` alone does not cross closures.

use std::panic::Location;

use rustc_hash::FxHashMap;

use super::with;
use crate::ir::{Role, Site, SiteId};

type Line = &'static Location<'static>;

/// Keeps endless recursion from overflowing the stack.
const MAX_DEPTH: usize = 128;

pub(super) struct Calls {
    stack: Vec<Line>,
    /// Where each recorded site begins in the stack, and the span outside it. What lies below the last is no part of a site.
    floors: Vec<(usize, Option<&'static str>)>,
    span: Option<&'static str>,
    role: Option<Role>,
    /// The source folders of Warploom's own crates, whose lines mean nothing to the user.
    library_folders: Vec<&'static str>,
    sites: Vec<Site>,
    interned: FxHashMap<Site, SiteId>,
    /// Consecutive operations mostly share a site.
    last: Option<(Line, SiteId)>,
}

/// Keeps a call on the stack until it is dropped.
#[must_use]
pub struct Call {
    frames: usize,
}

/// Marks the caller's line as the call that the following operations are made for.
#[track_caller]
pub fn enter() -> Call {
    let location = Location::caller();
    super::spend();
    if with(|builder| builder.calls.current().len()) >= MAX_DEPTH && !std::thread::panicking() {
        let help =
            "a call is inlined, and both arms of a device branch are traced: only plain values can end recursion";
        super::fail(
            crate::Error::new(format!("device functions are nested more than {MAX_DEPTH} deep")).with_help(help),
        );
    }
    with(|builder| {
        builder.calls.stack.push(location);
        builder.calls.last = None;
    });
    Call { frames: 1 }
}

/// Makes the following operations count as made at a site that was recorded earlier, however deep the calls are now.
pub fn enter_site(site: SiteId) -> Call {
    with(|builder| {
        let Calls { stack, sites, last, floors, span, .. } = &mut builder.calls;
        let calls = &sites[site.index()].calls;
        floors.push((stack.len(), std::mem::replace(span, sites[site.index()].span)));
        stack.extend(calls.iter().rev());
        *last = None;
        Call { frames: calls.len() }
    })
}

/// [`enter`], for a function of Warploom's library that is defined in `file`.
#[track_caller]
pub fn enter_library(file: &'static str) -> Call {
    with(|builder| {
        if !builder.calls.is_library(file) {
            builder.calls.library_folders.push(source_folder(file));
        }
    });
    enter()
}

impl Drop for Call {
    fn drop(&mut self) {
        with(|builder| {
            let Calls { stack, floors, span, .. } = &mut builder.calls;
            stack.truncate(stack.len().saturating_sub(self.frames));
            if let Some((_, outer)) = floors.pop_if(|(floor, _)| *floor == stack.len()) {
                *span = outer;
            }
            builder.calls.last = None;
        });
    }
}

fn source_folder(file: &'static str) -> &'static str {
    file.rfind("src").map_or(file, |at| &file[..at + "src".len()])
}

impl Calls {
    pub(super) fn new() -> Self {
        let library_folders = vec![source_folder(file!())];
        let (stack, floors, sites) = Default::default();
        Calls {
            stack,
            floors,
            span: None,
            role: None,
            library_folders,
            sites,
            interned: FxHashMap::default(),
            last: None,
        }
    }

    pub(super) fn replace_span(&mut self, span: Option<&'static str>) -> Option<&'static str> {
        self.last = None;
        std::mem::replace(&mut self.span, span)
    }

    pub(super) fn replace_role(&mut self, role: Option<Role>) -> Option<Role> {
        self.last = None;
        std::mem::replace(&mut self.role, role)
    }

    fn current(&self) -> &[Line] {
        &self.stack[self.floors.last().map_or(0, |&(floor, _)| floor)..]
    }

    fn is_library(&self, file: &str) -> bool {
        self.library_folders.iter().any(|folder| file.starts_with(folder))
    }

    pub(super) fn site(&self, location: Line) -> Site {
        let all = std::iter::once(location).chain(self.current().iter().rev().copied());
        let (library_calls, calls) = all.partition(|call| self.is_library(call.file()));
        let mut site = Site { calls, library_calls, span: self.span, role: self.role };
        site.calls.dedup();
        if site.calls.is_empty() {
            site.calls.push(location);
        }
        site
    }

    pub(super) fn intern(&mut self, location: Line) -> SiteId {
        if let Some((line, id)) = self.last
            && std::ptr::eq(line, location)
        {
            return id;
        }
        let id = *self.interned.entry(self.site(location)).or_insert_with_key(|site| {
            self.sites.push(site.clone());
            SiteId(self.sites.len() as u32 - 1)
        });
        self.last = Some((location, id));
        id
    }

    pub(super) fn into_sites(self) -> Vec<Site> {
        self.sites
    }
}
