//! What a fix may write to, what it keeps of a file, and which named files are refused.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use serde_json::json;

use crate::support::client::Client;
use crate::support::{Project, list, text};

const SILU: &str = "import torch\ndef f(x):\n    return x * torch.sigmoid(x)\n";
const SNAPSHOT: &str = "cache/snapshots/main";

fn fix(project: &Project, paths: &str) -> crate::support::Output {
    project.run(&format!("check {paths} --fix --unsafe-fixes"))
}

fn link(project: &Project, path: &str, destination: &str) {
    let path = project.root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(destination, path).unwrap();
}

/// A project with a model cache like Hugging Face's, whose files are links to shared blobs.
fn with_model_cache() -> Project {
    let project = Project::new().with("cache/blobs/5f3a", SILU);
    link(
        &project,
        &format!("{SNAPSHOT}/modeling.py"),
        "../../blobs/5f3a",
    );
    project
}

#[test]
fn a_model_cache_is_checked_and_not_fixed_however_it_is_named() {
    let project = with_model_cache();
    link(&project, "linked-folder", SNAPSHOT);
    link(&project, "linked.py", &format!("{SNAPSHOT}/modeling.py"));
    let named_file = format!("{SNAPSHOT}/modeling.py");
    for paths in [
        ".",
        "cache",
        SNAPSHOT,
        &named_file,
        "linked-folder",
        "linked-folder/modeling.py",
        "linked.py",
    ] {
        let output = fix(&project, paths);
        assert!(
            output.code == 1 && output.stderr.contains("not fixed: it is a link to"),
            "{paths}: {output:?}"
        );
        assert!(
            output.stdout.contains("unfused-silu") && !output.stdout.contains("can be fixed"),
            "{output:?}"
        );
        assert_eq!(project.read("cache/blobs/5f3a"), SILU);
    }
    assert_eq!(project.run("check --diff --unsafe-fixes").stdout, "");
}

#[test]
fn a_link_is_followed_only_to_a_file_that_is_checked_itself() {
    let project = Project::new()
        .with("shared/layers.py", SILU)
        .with("src/z.py", SILU);
    link(&project, "src/layers.py", "../shared/layers.py");
    link(&project, "src/vendor", "../shared");
    link(&project, "src/a.py", "z.py");
    for paths in ["src", "src/layers.py"] {
        fix(&project, paths);
        assert_eq!(project.read("shared/layers.py"), SILU);
    }
    assert!(
        project.read("src/z.py").contains("silu(x)") && project.root.join("src/a.py").is_symlink()
    );

    project.write("hotfuse.toml", "exclude = ['shared']");
    fix(&project, ".");
    assert_eq!(project.read("shared/layers.py"), SILU);

    let output = fix(&project, "src shared/layers.py");
    assert!(output.code == 0 && output.stderr.is_empty(), "{output:?}");
    assert!(project.read("shared/layers.py").contains("silu(x)"));
    assert!(project.root.join("src/layers.py").is_symlink());
}

#[test]
fn a_folder_that_is_named_through_a_link_is_fixed() {
    let project = Project::new().with("disk/code/m.py", SILU);
    link(&project, "code", "disk/code");
    assert_eq!(fix(&project, "code").code, 0);
    assert!(project.read("disk/code/m.py").contains("silu(x)"));
}

#[test]
fn the_tune_panel_does_not_edit_a_model_cache() {
    let project = with_model_cache();
    let mut client = Client::start(&project, json!({}));
    let tune = client.request(
        "workspace/executeCommand",
        json!({ "command": "hotfuse.tune", "arguments": [{}] }),
    );
    let ids = [&list(&tune["items"])[0]["fix"]["id"]];
    let id = client.ask(
        "workspace/executeCommand",
        json!({ "command": "hotfuse.tuneEdit", "arguments": [{ "ids": ids }] }),
    );
    let answer = client.answer(id);
    assert!(
        text(&answer["error"]["message"]).contains("modeling.py is a link to"),
        "{answer}"
    );
}

#[test]
fn a_fix_says_when_it_splits_a_hard_link() {
    let project = Project::new().with("m.py", SILU).with("alone.py", SILU);
    fs::hard_link(project.root.join("m.py"), project.root.join("m.backup")).unwrap();
    let output = fix(&project, ".");
    assert_eq!(
        output.stderr,
        "warning: m.py: replacing it split a hard link; its other name keeps the old text\n"
    );
    assert!(project.read("m.py").contains("silu(x)"));
    assert_eq!(project.read("m.backup"), SILU);
}

#[test]
fn a_fix_keeps_the_owner_the_mode_and_the_extended_attributes() {
    let project = Project::new().with("m.py", SILU);
    let path = project.root.join("m.py");
    let is_root = path.metadata().unwrap().uid() == 0;
    if is_root {
        chown(&path, Some(4242), Some(4343)).unwrap();
    }
    fs::set_permissions(&path, fs::Permissions::from_mode(0o2750)).unwrap();
    xattr::set(&path, "user.origin", b"\0binary").unwrap();
    let before = path.metadata().unwrap();

    assert_eq!(fix(&project, ".").code, 0);
    let after = path.metadata().unwrap();
    assert_ne!(after.ino(), before.ino(), "it was not replaced by a rename");
    assert_eq!(
        (after.uid(), after.gid(), after.mode()),
        (before.uid(), before.gid(), before.mode())
    );
    assert_eq!(
        xattr::get(&path, "user.origin").unwrap().unwrap(),
        b"\0binary"
    );
}

/// What `setfacl -m u:USER:rw` stores for a file of mode 640.
#[cfg(target_os = "linux")]
fn acl_for(user: u32) -> Vec<u8> {
    const NO_ID: u32 = u32::MAX;
    let owner = (0x01_u16, 6_u16, NO_ID);
    let named_user = (0x02, 6, user);
    let group = (0x04, 4, NO_ID);
    let mask = (0x10, 6, NO_ID);
    let others = (0x20, 0, NO_ID);
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in [owner, named_user, group, mask, others] {
        acl.extend(tag.to_le_bytes());
        acl.extend(permissions.to_le_bytes());
        acl.extend(id.to_le_bytes());
    }
    acl
}

#[cfg(target_os = "linux")]
#[test]
fn a_fix_keeps_an_acl_and_adds_none_from_the_folder() {
    const ACCESS: &str = "system.posix_acl_access";
    let project = Project::new()
        .with("shared.py", SILU)
        .with("plain.py", SILU);
    xattr::set(project.root.join("shared.py"), ACCESS, &acl_for(4242)).unwrap();
    xattr::set(&project.root, "system.posix_acl_default", &acl_for(5353)).unwrap();

    assert_eq!(fix(&project, ".").code, 0);
    assert_eq!(
        xattr::get(project.root.join("shared.py"), ACCESS).unwrap(),
        Some(acl_for(4242))
    );
    assert_eq!(
        xattr::get(project.root.join("plain.py"), ACCESS).unwrap(),
        None
    );
}

#[test]
fn a_named_file_that_is_not_python_is_refused_by_every_command() {
    let notebook = json!({ "cells": [{ "cell_type": "code", "source": [SILU] }], "nbformat": 4 });
    let in_julia = json!({ "cells": [], "metadata": { "kernelspec": { "language": "julia" } } });
    let project = Project::example()
        .with("train.ipynb", in_julia.to_string())
        .with("notebook-without-extension", notebook.to_string())
        .with("config.yaml", "lr: 3\n")
        .with("README.md", format!("Use it so:\n```python\n{SILU}```\n"))
        .with("train.sh", "#!/bin/sh\npython train.py\n")
        .with("weights.pt", b"\x80\x02\xFF\x00")
        .with("empty.txt", "");
    for command in [
        "check",
        "check --fix model.py",
        "hotspots",
        "verify",
        "sequences",
        "compare profile profile",
    ] {
        let output = project.run(&format!("{command} train.ipynb"));
        assert!(
            output.code == 2 && output.stdout.is_empty(),
            "{command}: {output:?}"
        );
        assert!(
            output
                .stderr
                .contains("train.ipynb: the notebook's language is julia"),
            "{output:?}"
        );
    }
    for name in [
        "notebook-without-extension",
        "config.yaml",
        "README.md",
        "train.sh",
        "weights.pt",
        "empty.txt",
    ] {
        let output = project.run(&format!("check {name}"));
        assert!(
            output.code == 2
                && output
                    .stderr
                    .contains(&format!("{name}: not a Python file")),
            "{output:?}"
        );
    }
}

#[test]
fn a_named_script_is_read_whatever_it_is_called() {
    let project = Project::new()
        .with("train", SILU)
        .with("tool", "#!/usr/bin/env python3\nprint(1)\n");
    assert_eq!(
        project.json("check train")["findings"][0]["rule"],
        "unfused-silu"
    );
    assert_eq!(project.run("check tool").code, 0);
}
