use std::fs;
use std::path::PathBuf;

use super::wait_for;

/// A test's folder, through which it and its jobs speak.
pub trait Scratch {
    fn path(&self, name: &str) -> PathBuf;

    /// Writes a file, with any folders that it needs, and gives its path.
    fn file(&self, name: &str, content: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Shell that appends a line to this test's marks.
    fn mark(&self, words: &str) -> String {
        format!("echo \"{words}\" >> {}", self.path("marks").display())
    }

    fn marks(&self) -> Vec<String> {
        fs::read_to_string(self.path("marks")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    #[track_caller]
    fn wait_for_marks(&self, count: usize) -> Vec<String> {
        wait_for(&format!("{count} marks"), || Some(self.marks()).filter(|marks| marks.len() >= count))
    }

    /// Shell that blocks until the test calls `open_gate`.
    fn gate(&self) -> String {
        format!("until [ -e {} ]; do sleep 0.05; done", self.path("gate").display())
    }

    fn open_gate(&self) {
        fs::write(self.path("gate"), "").unwrap();
    }
}
