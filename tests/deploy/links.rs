//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::package::{ROOT, package};

/// The Markdown files in the crate's root, in `docs` and in each example.
fn pages(root: &Path) -> Vec<PathBuf> {
    let entries =
        |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let examples = entries(root.join("examples")).filter(|path| path.is_dir());
    let folders = [root.into(), root.join("docs")].into_iter().chain(examples);
    folders.flat_map(entries).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// The lines of a page that are outside its blocks of code.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub makes for a line, if the line is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    Some(title.replace(' ', "-").chars().filter(is_kept).collect())
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let has_heading =
        || prose(&target).iter().filter_map(|line| anchor(line)).any(|a| a == heading);
    target.exists() && (heading.is_empty() || has_heading())
}

fn broken_links(root: &Path) -> Vec<String> {
    let mut broken = Vec::new();
    for page in pages(root) {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://") && !leads_somewhere(&page, link)) {
            broken.push(format!("{}: {link}", page.strip_prefix(root).unwrap().display()));
        }
    }
    broken
}

#[test]
fn a_missing_file_or_heading_counts_as_a_broken_link() {
    let root = TempDir::new().unwrap();
    for folder in ["docs", "examples"] {
        fs::create_dir(root.path().join(folder)).unwrap();
    }
    let page = "## HTTP/2 too\n[a](#http2-too) [b](#gone) [c](../docs) [d](gone.md)";
    fs::write(root.path().join("docs/page.md"), page).unwrap();
    assert_eq!(broken_links(root.path()), ["docs/page.md: #gone", "docs/page.md: gone.md"]);
}

#[test]
fn the_links_work_in_the_repository() {
    assert_eq!(broken_links(Path::new(ROOT)), [""; 0]);
}

/// Cargo leaves out each folder that has a manifest, so the manual can't link to the example apps.
#[test]
#[ignore = "needs tar"]
fn the_links_work_in_the_package() {
    let folder = TempDir::new().unwrap();
    assert_eq!(broken_links(&package(&folder)), [""; 0]);
}
