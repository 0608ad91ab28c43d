//! The part of a store that its launches use. Packs may hold more: the memory of launches that were withdrawn, that the
//! driver refused, or that the recorder never came to publish.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::pack::{Chunk, pack_path};
use super::{PackReader, Reader, StorePaths, Tree, document};
use crate::error::{Error, Result};
use crate::recording::file;

/// A file or directory of a recording, as it may be passed on.
pub(crate) struct ListedFile {
    pub(crate) path: PathBuf,
    pub(crate) part: Part,
}

pub(crate) enum Part {
    All,
    /// These bytes, which ascend and do not overlap. All others are to be zeros.
    Only(Vec<Range<u64>>),
    /// This text stands for the file.
    Replaced(String),
}

impl ListedFile {
    pub(crate) fn whole(path: PathBuf) -> Self {
        Self { path, part: Part::All }
    }
}

impl Reader {
    /// A store that opens as this one does, and holds nothing else. Documents come before the packs that they need.
    pub(in crate::recording) fn listed_files(&self) -> Result<Vec<ListedFile>> {
        let layout = self.layout();
        let packs = PackReader::new(layout.packs());
        let mut listing = Listing { packs, trees: HashSet::new(), files: Vec::new() };
        listing.add_if_present(layout.header())?;
        listing.add_if_present(layout.job())?;
        if self.is_finished() {
            listing.add_if_present(layout.finished())?;
        }
        listing.files.push(ListedFile::whole(layout.launches()));
        for launch in 0..self.stored_len() {
            if self.withdrawn().binary_search(&launch).is_ok() {
                listing.add_withdrawn(layout.input(launch))?;
            } else {
                listing.add_if_present(layout.input(launch))?;
                listing.add_if_present(layout.output(launch))?;
            }
        }
        listing.add_packs(layout)
    }
}

struct Listing {
    packs: PackReader,
    /// All that the documents so far name, and their subtrees.
    trees: HashSet<Tree>,
    files: Vec<ListedFile>,
}

impl Listing {
    fn add_if_present(&mut self, path: PathBuf) -> Result<()> {
        if file::size_if_present(&path)?.is_some() {
            self.find_trees(&document::read(&path)?.0)?;
            self.files.push(ListedFile::whole(path));
        }
        Ok(())
    }

    /// Readers take nothing but the steps of the trace from the input of a withdrawn launch.
    fn add_withdrawn(&mut self, path: PathBuf) -> Result<()> {
        let (input, _) = document::read::<Value>(&path)?;
        let stub = json!({ "trace": input["trace"] });
        self.find_trees(&stub)?;
        let (text, _) = document::encode(&path, document::VERSION, &stub)?;
        self.files.push(ListedFile { path, part: Part::Replaced(text) });
        Ok(())
    }

    /// Content is told by its shape, so that none is lost under a key of a later release.
    fn find_trees(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|it| self.find_trees(it)),
            Value::Object(members) => {
                match members.contains_key("root").then(|| Tree::deserialize(value)) {
                    Some(Ok(tree)) => tree.collect_subtrees(&self.packs, &mut self.trees),
                    _ => members.values().try_for_each(|it| self.find_trees(it)),
                }
            }
            _ => Ok(()),
        }
    }

    fn add_packs(mut self, layout: &StorePaths) -> Result<Vec<ListedFile>> {
        let mut chunks: Vec<Chunk> = self.trees.iter().filter_map(Tree::root).collect();
        chunks.sort_unstable_by_key(|chunk| chunk.offset);
        let directory = layout.packs();
        let mut used: BTreeMap<u32, Vec<Range<u64>>> = BTreeMap::new();
        for path in file::list(&directory)? {
            used.extend(number_of_pack(&directory, &path).map(|pack| (pack, Vec::new())));
        }
        for Chunk { pack, offset, length, .. } in chunks {
            let missing = || Error::damaged(&pack_path(&directory, pack), "the file is missing");
            let ranges = used.get_mut(&pack).ok_or_else(missing)?;
            let end = offset.saturating_add(length.into());
            match ranges.last_mut().filter(|last| last.end >= offset) {
                Some(last) => last.end = last.end.max(end),
                None => ranges.push(offset..end),
            }
        }
        self.files.push(ListedFile::whole(directory.clone()));
        self.files.extend(used.into_iter().map(|(pack, ranges)| ListedFile {
            path: pack_path(&directory, pack),
            part: Part::Only(ranges),
        }));
        Ok(self.files)
    }
}

fn number_of_pack(directory: &Path, path: &Path) -> Option<u32> {
    let number = path.file_stem()?.to_str()?.parse().ok()?;
    (path == pack_path(directory, number)).then_some(number)
}
