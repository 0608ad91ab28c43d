//! A progress bar on standard error, if that is a terminal and the work takes a while.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that is done sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// A bar that appears and counts seconds by itself.
    pub(crate) fn new(verb: &'static str, total: usize) -> Self {
        let progress = Self::without_threads(verb, total);
        let later = progress.0.downgrade();
        // Without a thread, the bar only moves when it is set.
        std::thread::Builder::new()
            .spawn(move || {
                std::thread::sleep(DELAY);
                if let Some(bar) = later.upgrade().filter(|bar| !bar.is_finished()) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(DELAY);
                }
            })
            .ok();
        progress
    }

    /// A bar that is drawn only when it is set.
    pub(crate) fn without_threads(verb: &'static str, total: usize) -> Self {
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden())
            .with_message(verb);
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {pos}/{len}, {elapsed}");
        bar.set_style(
            style
                .map_or_else(|_| ProgressStyle::default_bar(), |style| style.progress_chars("=> ")),
        );
        Self(bar)
    }

    pub(crate) fn set(&self, done: usize) {
        if self.0.is_hidden() && self.0.elapsed() >= DELAY {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.set_position((done as u64).min(self.0.length().unwrap_or(0)));
    }

    pub(crate) fn set_task(&self, verb: &'static str, total: usize) {
        self.0.set_message(verb);
        self.0.set_length(total as u64);
    }

    /// Takes the bar off the screen while something is printed.
    pub(crate) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
