//! Running a build's command for each combination, several at once.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use rustix::fs::FlockOperation;
use twox_hash::XxHash3_64;

use super::build::{BITCODE, KERNEL, OUT, Outcome, SCALARS};
use super::candidate::Assignments;
use super::entry::Fault;
use super::images::{Image, Source};
use super::scalars::{Scalar, Scalars};
use super::subject::Subject;
use super::{Build, Verdict, template, turns};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::os::child;
use crate::output::NewFile;
use crate::rebuild::ArgOrder;
use crate::rebuild::bitcode::{self, Passes};
use crate::recording::Launch;
use crate::support::sync;

/// A compiler's message may quote a line of any length.
const MAX_GIST_LEN: usize = 300;

/// A build, with all that its command is told about one kernel.
pub(super) struct Builder<'a> {
    build: &'a Build,
    launch: &'a Launch,
    /// Absolute, since a command may change its own directory.
    directory: PathBuf,
    /// The values of the placeholders that are the same for each combination.
    values: Assignments,
    /// The files among those, with their content.
    inputs: Vec<(PathBuf, Vec<u8>)>,
    assumptions: Assignments,
}

impl<'a> Builder<'a> {
    /// Writes nothing yet.
    pub(super) fn new(build: &'a Build, subject: &'a Subject, results: &Path) -> Result<Self> {
        let launch = subject.first();
        let mut builder = Self {
            build,
            launch,
            directory: path::absolute(results.join("builds"))
                .map_err(Error::io("open", results))?,
            values: vec![(KERNEL.to_owned(), launch.entry().to_owned())],
            inputs: Vec::new(),
            assumptions: Vec::new(),
        };
        if builder.directory.to_str().is_none() {
            return Err(Error::invalid(format!(
                "a build's command is text, and the path {} is not UTF-8; name another directory for the results",
                builder.directory.display()
            )));
        }
        if build.uses(BITCODE) {
            builder.add_input(BITCODE, "bc", launch.require_bitcode()?);
        }
        let scalars = Scalars::of(subject)?;
        if build.uses(SCALARS) {
            builder.add_input(SCALARS, "json", scalars.to_json(launch).into_bytes());
            builder.assumptions.extend(scalars.constants().iter().map(Scalar::assignment));
        }
        for placeholder in build.placeholders() {
            if let Some(argument) = placeholder.strip_prefix(template::ARGUMENT) {
                let assignment = scalars.find(argument)?.assignment();
                builder.values.push((placeholder.to_owned(), assignment.1.clone()));
                if !builder.assumptions.contains(&assignment) {
                    builder.assumptions.push(assignment);
                }
            }
        }
        Ok(builder)
    }

    fn add_input(&mut self, placeholder: &str, extension: &str, content: Vec<u8>) {
        let path =
            self.directory.join(format!("{:016x}.{extension}", XxHash3_64::oneshot(&content)));
        self.values.push((placeholder.to_owned(), path.display().to_string()));
        self.inputs.push((path, content));
    }

    /// One image for each of the `combinations`. `on_progress` is told how many are done.
    pub(super) fn build_all(
        &self,
        combinations: &[&Assignments],
        mut on_progress: impl FnMut(usize),
    ) -> Result<Vec<Image>> {
        fs::create_dir_all(&self.directory).map_err(Error::io("create", &self.directory))?;
        for (path, content) in &self.inputs {
            NewFile::write(path, content).map_err(Error::io("write", path))?;
        }
        child::keep_statuses();
        let next = AtomicUsize::new(0);
        let (sender, receiver) = mpsc::channel();
        let work_off = |sender: mpsc::Sender<_>| {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(combination) = combinations.get(index) else { break };
                // After an error, the receiver is gone.
                if sender.send(self.build_one(combination).map(|image| (index, image))).is_err() {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.build.jobs.get().min(combinations.len()) {
                let sender = sender.clone();
                let thread = thread::Builder::new().spawn_scoped(scope, || work_off(sender));
                thread.map_err(Error::system("pthread_create"))?;
            }
            drop(sender);
            let mut images = Vec::new();
            for built in receiver {
                images.push(built?);
                on_progress(images.len());
            }
            images.sort_by_key(|&(index, _)| index);
            Ok(images.into_iter().map(|(_, image)| image).collect())
        })
    }

    fn build_one(&self, combination: &Assignments) -> Result<Image> {
        let mut values = [&combination[..], &self.values].concat();
        // A command keeps its directory from one sweep to the next, since a compiler may put that path into the image.
        let key = serde_json::json!([self.build.words_with(&values), combination]).to_string();
        let directory =
            self.directory.join(format!("{:016x}", XxHash3_64::oneshot(key.as_bytes())));
        values.push((OUT.to_owned(), directory.join(OUT).display().to_string()));
        let words = self.build.words_with(&values);

        // A sweep over other launches may be at the same command.
        let _lock = turns::lock(&directory.with_extension("lock"), FlockOperation::LockExclusive)?;
        let order = if self.build.uses(BITCODE) { ArgOrder::Same } else { self.build.order };
        let name = name_of(combination);
        let mut image = match self.run_once(&words, &directory)? {
            Ok(path) => Image::load(name, Source::Built { path, order }, self.launch)?,
            Err(reason) => Image::unusable(name, Fault::new(Verdict::Refused, reason)),
        };
        image.id.file = None;
        image.id.command = Some(words);
        image.id.assumptions.clone_from(&self.assumptions);
        Ok(image)
    }

    fn run_once(&self, words: &[String], directory: &Path) -> Result<Outcome> {
        let remembered = self.build.remembered.as_deref();
        if let Some(outcome) = remembered.and_then(|all| sync::lock(all).get(words).cloned()) {
            return Ok(outcome);
        }
        let outcome = run(words, directory).map_err(Error::io("build in", directory))?;
        if let Some(all) = remembered {
            sync::lock(all).insert(words.to_vec(), outcome.clone());
        }
        Ok(outcome)
    }
}

fn name_of(combination: &Assignments) -> String {
    let pairs: Vec<_> = combination.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { "built".to_owned() } else { pairs.join(" ") }
}

/// Runs a command that is to write the file `out` in `directory`. Its messages go to `log` there.
fn run(words: &[String], directory: &Path) -> io::Result<Outcome> {
    // An earlier image must not pass for that of a command which writes none.
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    fs::create_dir(directory)?;
    let log_path = directory.join("log");
    let log = File::create(&log_path)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let status = match command.status() {
        Ok(status) => status,
        Err(error) => {
            let program = &words[0];
            return Ok(Err(format!(
                "`{program}` cannot be started: {error}; install it, or give its path"
            )));
        }
    };
    let out = directory.join(OUT);
    let failure = if !status.success() {
        format!("the build ended with {status}")
    } else if !out.is_file() {
        "the build wrote no file to {out}".to_owned()
    } else {
        return compiled(out);
    };
    let messages = fs::read(&log_path)?;
    let gist: String =
        child::gist_of(&String::from_utf8_lossy(&messages)).chars().take(MAX_GIST_LEN).collect();
    Ok(Err(format!("{failure}: {gist}; see {}", log_path.display())))
}

/// Bitcode is compiled now, since that must not happen while something is timed.
fn compiled(out: PathBuf) -> io::Result<Outcome> {
    let content = fs::read(&out)?;
    if ImageKind::of(&content) != ImageKind::Bitcode {
        return Ok(Ok(out));
    }
    let path = out.with_file_name("compiled");
    match bitcode::compile(&content, Passes::None) {
        Ok(image) => fs::write(&path, image).map(|()| Ok(path)),
        Err(error) => Ok(Err(error.to_string())),
    }
}
