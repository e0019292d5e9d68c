//! The manual: its table of fields comes from the code, its links lead somewhere, and its commands work as written.

mod fields;
mod guides;

use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap_or_else(|error| panic!("{}: {error}", page.display()))
}

/// The text outside fenced blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// As GitHub makes them of the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|own| own.is_alphanumeric() || " -_".contains(*own));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_heading_and_every_page_is_linked() {
    let listed = run_in(Path::new(ROOT), "find README.md docs -name '*.md'");
    let pages = Vec::from_iter(listed.lines().map(|page| Path::new(ROOT).join(page).canonicalize().unwrap()));
    let (mut broken, mut linked) = (Vec::new(), Vec::<PathBuf>::new());
    for page in &pages {
        let text = prose(page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).iter().any(|own| own == anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
            linked.extend(target.canonicalize());
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    let unlinked = Vec::from_iter(pages[1..].iter().filter(|page| !linked.contains(page)));
    assert!(unlinked.is_empty(), "{unlinked:?}");
}
