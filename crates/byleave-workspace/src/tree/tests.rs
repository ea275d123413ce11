use super::*;
use std::collections::BTreeSet;
use std::fs;

/// Keeps the set of a tree's paths current, as a scan does.
struct Mirror {
    id: ReaderId,
    paths: BTreeSet<PathBuf>,
}

impl Mirror {
    fn new(tree: &mut Tree) -> Self {
        let mut mirror = Self { id: tree.add_reader(Coverage::Names), paths: BTreeSet::new() };
        mirror.update(tree);
        mirror
    }

    /// Returns the directories that it had to list.
    fn update(&mut self, tree: &mut Tree) -> Vec<PathBuf> {
        let changes = tree.take_changes(&self.id);
        self.paths.retain(|path| !changes.forgotten.iter().any(|gone| path.starts_with(gone)));
        let (mut queue, mut listed) = (Vec::from_iter(changes.stale), Vec::new());
        while let Some((directory, stale)) = queue.pop() {
            match &stale {
                Stale::All => {
                    self.paths.retain(|path| path.parent() != Some(&directory));
                    listed.push(directory.clone());
                }
                Stale::Names(names) => {
                    self.paths.retain(|path| !names.iter().any(|one| *path == directory.join(one)));
                }
            }
            for entry in tree.read(&self.id, &directory, &stale).unwrap() {
                if entry.kind.is_dir() && !tree.has_listed(&self.id, &entry.path) {
                    queue.push((entry.path.clone(), Stale::All));
                }
                self.paths.insert(entry.path);
            }
        }
        listed
    }
}

fn walk(directory: &Path) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for entry in list(directory).unwrap() {
        if entry.kind.is_dir() {
            paths.extend(walk(&entry.path));
        }
        paths.insert(entry.path);
    }
    paths
}

fn tree_with(root: &Path, max_watches: usize) -> Tree {
    Tree::new(root, Arc::new(Budget::new(max_watches, 1)))
}

#[test]
fn readers_follow_random_changes_under_any_budget() {
    for (seed, max_watches) in [0, 2, 6, 12, 1000].into_iter().enumerate() {
        let root = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut tree = tree_with(root.path(), max_watches);
        let mut mirrors = [Mirror::new(&mut tree), Mirror::new(&mut tree)];
        for step in 0..1500 {
            let [one, other] = [(); 2].map(|()| {
                let names = (0..random.usize(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]);
                root.path().join(names.collect::<PathBuf>())
            });
            // Many of these cannot be done, which leaves the tree as it was.
            let _ = match random.u8(..8) {
                0..3 => fs::create_dir_all(one),
                3 => fs::write(one, ""),
                4 => fs::remove_file(one),
                5 => fs::remove_dir_all(one),
                _ => fs::rename(one, other),
            };
            if let Some(mirror) = mirrors.get_mut(random.usize(..6)) {
                mirror.update(&mut tree);
                assert_eq!(mirror.paths, walk(root.path()), "step {step}, {max_watches} watches");
            }
        }
    }
}

#[test]
fn a_watched_directory_is_not_listed_again() {
    let root = tempfile::tempdir().unwrap();
    let mut tree = tree_with(root.path(), 100);
    let mut mirror = Mirror::new(&mut tree);
    fs::create_dir(root.path().join(".claude")).unwrap();
    fs::remove_dir(root.path().join(".claude")).unwrap();
    fs::write(root.path().join("new"), "").unwrap();
    assert_eq!(mirror.update(&mut tree), Vec::<PathBuf>::new());
    assert_eq!(mirror.paths, [root.path().join("new")].into());
}

#[test]
fn an_unwatched_directory_is_listed_again_only_when_it_has_changed() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("a/b")).unwrap();
    let mut tree = tree_with(root.path(), 0);
    let mut mirror = Mirror::new(&mut tree);
    // A change time is relied on only once it is some way in the past.
    let has_settled = (0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        mirror.update(&mut tree).is_empty()
    });
    assert!(has_settled);
    fs::write(root.path().join("a/new"), "").unwrap();
    assert_eq!(mirror.update(&mut tree), [root.path().join("a")]);
}

#[test]
fn dependencies_leave_watches_for_sources_and_for_other_trees() {
    let [root, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for index in 0..100 {
        fs::create_dir_all(root.path().join(format!("node_modules/{index}"))).unwrap();
    }
    let budget = Arc::new(Budget::new(40, 2));
    let mut tree = Tree::new(root.path(), Arc::clone(&budget));
    let mut mirror = Mirror::new(&mut tree);
    fs::create_dir_all(root.path().join("src/a/b/c")).unwrap();
    mirror.update(&mut tree);
    let unwatched = &tree.reader(&mirror.id).unwatched;
    assert_eq!(unwatched.len(), 92);
    assert!(unwatched.keys().all(|path| path.starts_with(root.path().join("node_modules"))));

    let mut other = Tree::new(other.path(), budget);
    let mirror = Mirror::new(&mut other);
    assert!(other.reader(&mirror.id).unwatched.is_empty());
}

#[test]
fn lost_events_have_everything_listed_again() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("quiet")).unwrap();
    let mut tree = tree_with(root.path(), 100);
    let mut mirror = Mirror::new(&mut tree);
    let [one, other] = ["one", "other"].map(|name| root.path().join(name));
    fs::write(&one, "").unwrap();
    // The kernel queues 16,384 events by default.
    for _ in 0..5000 {
        fs::rename(&one, &other).and_then(|()| fs::rename(&other, &one)).unwrap();
    }
    fs::write(root.path().join("quiet/late"), "").unwrap();
    mirror.update(&mut tree);
    assert_eq!(mirror.paths, walk(root.path()));
}
