//! The README and `docs/`: their snippets are compiled, and their links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A Markdown file, split into the languages of its snippets and the lines outside them.
#[derive(Default)]
struct Page {
    languages: Vec<String>,
    prose: Vec<String>,
}

impl Page {
    fn open(path: &Path) -> Self {
        let (mut page, mut is_code) = (Page::default(), false);
        for line in fs::read_to_string(path).unwrap().lines() {
            match line.trim_start().strip_prefix("```") {
                Some(language) if !std::mem::replace(&mut is_code, true) => page.languages.push(language.to_owned()),
                Some(_) => is_code = false,
                None if !is_code => page.prose.push(line.to_owned()),
                None => {}
            }
        }
        page
    }

    /// The relative targets of links and pictures.
    fn links(&self) -> Vec<String> {
        let outside_code = |line: &String| line.split('`').step_by(2).collect::<String>();
        let text = self.prose.iter().map(outside_code).collect::<String>();
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
    }

    /// Whether a heading has this anchor, as GitHub makes them.
    fn has_anchor(&self, anchor: &str) -> bool {
        self.prose.iter().filter(|line| line.starts_with('#')).any(|heading| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).eq(anchor.chars())
        })
    }
}

/// Each page, with its path from the root.
fn pages() -> impl Iterator<Item = (PathBuf, Page)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let paths = docs.map(|entry| Path::new("docs").join(entry.unwrap().file_name())).chain(["README.md".into()]);
    paths.filter(|path| is_page(path)).map(|path| (path.clone(), Page::open(&Path::new(ROOT).join(path))))
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

#[test]
fn host_only_every_rust_snippet_is_a_doctest() {
    let library = fs::read_to_string(Path::new(ROOT).join("src/lib.rs")).unwrap();
    for (path, page) in pages() {
        let path = path.display();
        for language in page.languages.iter().filter(|name| !["sh", "text", "toml", "python"].contains(&name.as_str()))
        {
            assert!(["rust", "rust,no_run"].contains(&language.as_str()), "{path} has a snippet marked `{language}`");
            let is_included = library.contains(&format!("include_str!(\"../{path}\")"));
            assert!(is_included, "add {path} to `mod manual` in src/lib.rs");
        }
    }
}

#[test]
fn host_only_every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = Path::new(ROOT).join(if file.is_empty() { path.clone() } else { path.with_file_name(file) });
            if !target.exists() || !anchor.is_empty() && is_page(&target) && !Page::open(&target).has_anchor(anchor) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
