//! Where each definition was written, so that what the scheduler says of it can name the file and the line.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Origins(Vec<Origin>);

pub(super) struct Origin {
    /// The two ways in which the scheduler names a definition, such as `job 'sync'` and `jobs[3]`.
    pub subjects: [String; 2],
    pub file: String,
    pub line: u64,
    pub field_lines: BTreeMap<String, u64>,
}

impl Origins {
    pub fn add(&mut self, origin: Origin) {
        self.0.push(origin);
    }

    /// Puts `FILE:LINE: ` before a message that begins with one of the definitions.
    pub fn locate(&self, message: &str) -> String {
        let located = self.0.iter().find_map(|origin| {
            let rest = origin.subjects.iter().find_map(|subject| message.strip_prefix(subject.as_str()))?;
            let field = rest.trim_start_matches([':', '.', ' ']).split([':', '.', '[']).next()?;
            Some(format!(
                "{}:{}: {message}",
                origin.file,
                origin.field_lines.get(field).unwrap_or(&origin.line)
            ))
        });
        located.unwrap_or_else(|| message.to_owned())
    }
}
