//! Keeps a job's secrets out of its result, and out of its log wherever the pipe happens to cut its output.

use belfry_common::proto::{Launch, Report};
use belfry_common::secret::{MASK, Quotable, result_texts};

pub(super) struct Redactor {
    secrets: Quotable,
    longest_form: usize,
    /// The end of the output so far, which may be the start of a secret.
    undecided: Vec<u8>,
}

impl Redactor {
    /// `None` if there is nothing to hide.
    pub fn of(launch: &Launch) -> Option<Self> {
        let secrets = secrets_of(launch)?;
        let longest_form = secrets.forms().iter().map(String::len).max()?;
        Some(Self { secrets, longest_form, undecided: Vec::new() })
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.secrets.mask(text)
    }

    /// Gives what can be shown now.
    pub fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.undecided.extend(chunk);
        let (text, forms) = (&self.undecided, self.secrets.forms());
        let may_go_on = |start: &usize| {
            // The forms that go on from there come right after it in their order.
            let next = forms.get(forms.partition_point(|form| form.as_bytes() <= &text[*start..]));
            next.is_some_and(|form| form.as_bytes().starts_with(&text[*start..]))
        };
        let open =
            (text.len().saturating_sub(self.longest_form)..text.len()).find(may_go_on).unwrap_or(text.len());
        let straddling = self
            .secrets
            .finder()
            .into_iter()
            .flat_map(|finder| finder.find_iter(text))
            .find(|found| found.start() < open && open < found.end());
        self.release(straddling.map_or(open, |found| found.end()))
    }

    /// Gives the rest, once no more can come.
    pub fn flush(&mut self) -> Vec<u8> {
        self.release(self.undecided.len())
    }

    fn release(&mut self, length: usize) -> Vec<u8> {
        let finder = self.secrets.finder().expect("there are secrets");
        finder
            .replace_all_bytes(self.undecided.drain(..length).as_slice(), &vec![MASK; finder.patterns_len()])
    }
}

/// The scheduler knows only the values that the secrets have when the report arrives.
pub(super) fn mask_report(launch: &Launch, report: &mut Report) {
    let Some(secrets) = secrets_of(launch) else { return };
    for text in result_texts(report.reason.as_mut(), report.outcome.as_deref_mut()) {
        *text = secrets.mask(text);
    }
    if let Some(output) = report.outcome.as_mut().and_then(|outcome| outcome.output.as_mut()) {
        *output = secrets.mask_json(output);
    }
}

fn secrets_of(launch: &Launch) -> Option<Quotable> {
    let secrets = Quotable::of(launch.secret_variables.iter().filter_map(|name| launch.env.get(name)));
    (!secrets.forms().is_empty()).then_some(secrets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_output_is_cut() {
        let env = [("A", "abcabd"), ("B", "line one\nline two"), ("C", "abca")]
            .map(|(name, value)| (name.into(), value.into()));
        let launch = Launch {
            env: env.into(),
            secret_variables: ["A", "B", "C"].map(String::from).into(),
            ..Default::default()
        };
        let output = b"abcabd abcab, line one\nline two! line two\n\xff abc";
        for size in 1..=output.len() {
            let mut redactor = Redactor::of(&launch).unwrap();
            let mut shown: Vec<_> = output.chunks(size).flat_map(|chunk| redactor.pass(chunk)).collect();
            shown.extend(redactor.flush());
            assert_eq!(shown, b"****** ******b, ******! ******\n\xff abc", "{size}");
        }
    }
}
