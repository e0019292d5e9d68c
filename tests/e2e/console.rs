//! The console, in Chromium and in Firefox. The tests themselves are in `tests/console`.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn in_a_browser(browser: &str, file: &str, variables: &[(&str, String)]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let has_browsers =
        r#"[ -x "${CHROMIUM:-/usr/bin/chromium}" ] && [ -x "${FIREFOX:-/usr/bin/firefox-esr}" ]"#;
    needs!(
        succeeds(has_browsers)
            && succeeds("command -v node")
            && root.join("node_modules/playwright-core").exists(),
        "Chromium, Firefox, Node.js and `npm ci`"
    );
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=spec", &format!("tests/console/{file}.test.js")]);
    node.current_dir(root).envs(variables.iter().cloned()).env("BELFRY_BINARY", BINARY);
    let output = node.env("BROWSER_UNDER_TEST", browser).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

macro_rules! in_each_browser {
    ($($file:ident)*) => {
        in_each_browser!(chromium: $($file)*);
        in_each_browser!(firefox: $($file)*);
    };
    ($browser:ident: $($file:ident)*) => {
        mod $browser {
            $(
                #[test]
                fn $file() {
                    super::in_a_browser(stringify!($browser), &stringify!($file).replace('_', "-"), &[]);
                }
            )*

            #[test]
            fn lite() {
                super::lite(stringify!($browser));
            }
        }
    };
}

in_each_browser!(jobs access usage sign_on id_tokens states actions logs pipelines forecast);

fn lite(browser: &str) {
    let site = crate::lite::site!();
    site.describe_job("misfire: false");
    let _only = site.instance(1, &[]);
    in_a_browser(browser, "lite", &[("LITE_ZK", site.zookeeper.address.to_string())]);
}
