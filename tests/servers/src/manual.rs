//! Keeping the manual's generated tables equal to the code.

use std::path::Path;

const MARK: &str = "<!-- The rest is generated from the code; see docs/testing.md. -->\n";

/// Compares all that follows the page's mark. With `BELFRY_RECORD_DOCS=1`, it writes that instead.
#[track_caller]
pub fn check_generated(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (written, found) = text.split_once(MARK).expect("the page has no mark");
    if std::env::var_os("BELFRY_RECORD_DOCS").is_some() {
        std::fs::write(&path, [written, MARK, generated].concat()).unwrap();
    } else {
        assert!(found == generated, "docs/{page} is out of date; run this test with BELFRY_RECORD_DOCS=1");
    }
}
