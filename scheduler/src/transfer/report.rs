//! What an import says that it did.

#[derive(Default)]
pub struct ImportReport {
    /// What became of each app and job.
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    pub imported: usize,
    pub invalid: usize,
}

impl ImportReport {
    /// `outcome` is `None` for a name that is taken, and otherwise has what else is worth saying.
    pub(super) fn note(&mut self, kind: &str, name: &str, outcome: Option<anyhow::Result<Vec<String>>>) {
        let what = match outcome {
            None => "exists already, and is left as it is".to_owned(),
            Some(Ok(notes)) => {
                self.imported += 1;
                [vec!["new".to_owned()], notes].concat().join(", ")
            }
            Some(Err(error)) => {
                self.invalid += 1;
                format!("invalid: {error:#}")
            }
        };
        self.lines.push(format!("{kind} '{name}': {what}"));
    }
}
