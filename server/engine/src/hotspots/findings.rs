//! The hotspots together with the findings in their files.

use std::cmp::Reverse;

use hotfuse_attribution::{Cost, Gauge};
use hotfuse_rules::Finding;
use hotfuse_workspace::{CheckSettings, Project};
use itertools::Itertools;
use tracing::info_span;

use super::{HotExpression, HotFile, Hotspots, finding_weight};
use crate::check::keep_what_ran;
use crate::error::Error;
use crate::overview::{FileFindings, Overview};
use crate::project_files::PlacedProfile;

/// What `hotfuse hotspots` reports, in any format.
pub struct HotspotResults<'a> {
    pub hotspots: Hotspots<'a>,
    profile: &'a PlacedProfile,
    settings: CheckSettings,
    /// One list of findings for each of [`Hotspots::files`].
    findings: Vec<Vec<Finding>>,
}

#[derive(Clone, Copy)]
pub struct HotFinding<'a> {
    pub file: &'a HotFile<'a>,
    pub finding: &'a Finding,
    /// All findings in the same file.
    pub in_file: FileFindings<'a>,
}

impl<'a> HotspotResults<'a> {
    /// Fails if the settings ask for memory, and the profile has none to show.
    pub fn new(project: &Project, profile: &'a PlacedProfile) -> Result<Self, Error> {
        let hotspots = Hotspots::new(project, profile);
        if project.settings.hotspots_by == Some(Gauge::Memory) {
            hotspots.memory()?;
        }
        let settings = info_span!("model").in_scope(|| project.checker(Some(&profile.run)));
        let _span = info_span!("check", files = hotspots.files.len()).entered();
        let files = hotspots.files.iter();
        let findings = files
            .map(|file| check_hot_file(file, profile, &settings))
            .collect();
        Ok(Self {
            hotspots,
            profile,
            settings,
            findings,
        })
    }

    pub fn overview(&self) -> Overview<'_> {
        let files = self
            .hotspots
            .files
            .iter()
            .map(|file| self.file_findings(file));
        let PlacedProfile { run, placed, .. } = self.profile;
        Overview::new(run, placed, &self.settings, &files.collect_vec())
    }

    fn file_findings<'s>(&'s self, file: &'s HotFile<'_>) -> FileFindings<'s> {
        FileFindings {
            name: &file.name,
            text: &file.module,
            findings: &self.findings[file.idx],
        }
    }

    /// The findings of the source rules in `file`. The profile's diagnoses are left out, because
    /// their cost is not that of a chain which a fix could save.
    pub fn findings_in(&self, file: &HotFile<'_>) -> impl Iterator<Item = &Finding> {
        let all = self.findings[file.idx].iter();
        all.filter(|finding| finding.diagnosis.is_none())
    }

    /// The [findings](Self::findings_in) of all files, in the order of the files.
    pub fn findings(&self) -> impl Iterator<Item = HotFinding<'_>> {
        self.hotspots.files.iter().flat_map(move |file| {
            let in_file = self.file_findings(file);
            self.findings_in(file).map(move |finding| HotFinding {
                file,
                finding,
                in_file,
            })
        })
    }

    /// A finding whose fix covers this expression.
    pub fn fixable_finding_at(&self, expression: HotExpression<'_>) -> Option<&Finding> {
        self.findings_in(expression.file).find(|finding| {
            finding.fix().is_some() && finding.measured_ranges.contains(&expression.place.range)
        })
    }

    /// The [findings](Self::findings) that have a measured cost, ranked.
    pub fn measured_findings(&self) -> Vec<(HotFinding<'_>, Cost)> {
        self.findings()
            .filter_map(|hot| Some((hot, hot.finding.cost?)))
            .sorted_by_key(|(_, cost)| Reverse(finding_weight(cost)))
            .collect()
    }
}

fn check_hot_file(
    file: &HotFile<'_>,
    profile: &PlacedProfile,
    settings: &CheckSettings,
) -> Vec<Finding> {
    let file_profile = profile.placed.measured(&profile.run, file.path);
    let mut findings = settings
        .file(Some(file.path), Some(&file_profile))
        .check(&file.module);
    if profile
        .followed
        .iter()
        .any(|followed| followed == file.path)
    {
        keep_what_ran(&mut findings);
    }
    findings
}
