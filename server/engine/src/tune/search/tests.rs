//! The search, on a simulated script.

use std::time::Duration;

use super::*;

/// What a simulated fix does to a step of 100 ms and a peak of 1,000 bytes.
#[derive(Clone, Copy)]
enum Fix {
    /// Adds milliseconds.
    Time(f64),
    /// Adds milliseconds, and saves bytes.
    Memory(f64, u64),
    Crash,
    /// Saves 40 ms, but crashes when this many runs are left.
    Flaky(usize),
}

struct Simulation {
    fixes: Vec<Fix>,
    stakes: Vec<f64>,
    conflicts: Vec<(usize, usize)>,
    /// How far a run's time may be off, as a share.
    jitter: f64,
    random: fastrand::Rng,
    n_runs_left: usize,
    stop: Stop,
}

impl Simulation {
    fn of(fixes: &[Fix]) -> Self {
        Self {
            fixes: fixes.to_vec(),
            stakes: Vec::new(),
            conflicts: Vec::new(),
            jitter: 0.01,
            random: fastrand::Rng::with_seed(1),
            n_runs_left: 100,
            stop: Stop::OutOfBudget,
        }
    }

    fn search(&mut self, goal: Goal) -> Found {
        let prospect = |index: usize| Prospect {
            rule: format!("rule-{index}"),
            stake: self.stakes.get(index).copied(),
            role: Role::FirstChoice,
        };
        let prospects = (0..self.fixes.len()).map(prospect).collect_vec();
        let baseline = (0..3).map(|_| self.run(&Set::new()).unwrap().unwrap());
        let baseline = Runs(baseline.collect());
        search(self, &prospects, baseline, goal)
    }

    fn kept(mut self) -> Vec<usize> {
        self.search(Goal::Time).kept.into_iter().collect()
    }
}

impl Bench for Simulation {
    fn run(&mut self, set: &Set) -> Result<Result<Sample, Rejection>, Stop> {
        self.n_runs_left = self.n_runs_left.checked_sub(1).ok_or(self.stop.clone())?;
        let mut milliseconds = 100.0;
        let mut bytes = 1000;
        for &candidate in set {
            match self.fixes[candidate] {
                Fix::Time(added) => milliseconds += added,
                Fix::Memory(added, saved) => {
                    milliseconds += added;
                    bytes -= saved;
                }
                Fix::Flaky(when) if when != self.n_runs_left => milliseconds -= 40.0,
                Fix::Crash | Fix::Flaky(_) => return Ok(Err(Rejection::RunsOutOfMemory)),
            }
        }
        // The sum of two draws is more often near the middle, as real noise is.
        milliseconds *= 1.0 + self.jitter * (self.random.f64() + self.random.f64() - 1.0);
        Ok(Ok(Sample {
            step: Duration::from_secs_f64(milliseconds / 1e3),
            peak_memory_bytes: Some(bytes),
            ..Sample::default()
        }))
    }

    fn reserve(&self, _n_runs: usize) -> Result<(), Stop> {
        Ok(())
    }

    fn conflict(&self, first: usize, second: usize) -> bool {
        self.conflicts
            .contains(&(first.min(second), first.max(second)))
    }
}

#[test]
fn a_gain_is_kept_without_the_fixes_that_crash_lose_or_do_nothing() {
    let fixes = [
        Fix::Crash,
        Fix::Time(-40.0),
        Fix::Time(15.0),
        Fix::Time(0.0),
    ];
    let found = Simulation::of(&fixes).search(Goal::Time);
    assert!(matches!(
        found.outcomes[..],
        [
            Outcome::Rejected(Rejection::RunsOutOfMemory),
            Outcome::Kept,
            Outcome::Worse(_),
            Outcome::NoGain
        ]
    ));
    assert!((found.tuned.step_seconds() - 0.06).abs() < 0.001);
}

#[test]
fn a_loss_does_not_hide_an_equal_gain() {
    let fixes = [Fix::Time(20.0), Fix::Time(-20.0)];
    assert_eq!(Simulation::of(&fixes).kept(), [1]);
}

#[test]
fn small_gains_count_together_even_beside_a_crash() {
    let small = Fix::Time(-1.2);
    let mut simulation = Simulation::of(&[small, small, Fix::Crash, small, small]);
    simulation.jitter = 0.0;
    assert!(simulation.kept().len() >= 3);
}

#[test]
fn many_negligible_fixes_are_dropped_in_one_run() {
    let mut fixes = vec![Fix::Time(0.0); 20];
    fixes[0] = Fix::Time(-40.0);
    let mut simulation = Simulation::of(&fixes);
    simulation.stakes = vec![0.001; 20];
    simulation.stakes[0] = 0.5;
    simulation.n_runs_left = 9;
    assert_eq!(simulation.kept(), [0]);
}

#[test]
fn the_better_of_two_rivals_is_kept() {
    let mut simulation = Simulation::of(&[Fix::Time(-10.0), Fix::Time(-30.0)]);
    simulation.conflicts.push((0, 1));
    let found = simulation.search(Goal::Time);
    assert_eq!(found.outcomes, [Outcome::Displaced, Outcome::Kept]);
}

#[test]
fn less_memory_wins_at_equal_time_and_at_a_price_only_if_it_is_the_goal() {
    assert_eq!(Simulation::of(&[Fix::Memory(0.0, 400)]).kept(), [0]);
    let costly = [Fix::Memory(15.0, 400)];
    assert!(Simulation::of(&costly).kept().is_empty());
    assert_eq!(Simulation::of(&costly).search(Goal::Memory).kept.len(), 1);
}

#[test]
fn cancelling_keeps_a_gain_only_once_it_is_confirmed() {
    for (n_runs, expected) in [(5, Outcome::NotTried(Stop::Cancelled)), (6, Outcome::Kept)] {
        let mut simulation = Simulation::of(&[Fix::Time(-40.0)]);
        simulation.n_runs_left = n_runs;
        simulation.stop = Stop::Cancelled;
        let found = simulation.search(Goal::Time);
        assert_eq!(found.outcomes, [expected]);
        assert_eq!(found.stop, Some(Stop::Cancelled));
    }
}

#[test]
fn a_set_that_fails_its_last_measurement_gets_no_second_chance() {
    // Three baselines and three runs of proof come before the last pair.
    let found = Simulation::of(&[Fix::Flaky(100 - 8)]).search(Goal::Time);
    assert_eq!(found.outcomes, [Outcome::Unconfirmed]);
}

#[test]
fn noise_rarely_passes_for_a_gain_and_rarely_hides_one() {
    let n_kept = |fixes: &[Fix]| {
        let is_kept = |&seed: &u64| {
            let mut simulation = Simulation::of(fixes);
            simulation.jitter = 0.1;
            simulation.random = fastrand::Rng::with_seed(seed);
            !simulation.kept().is_empty()
        };
        (0..1000).filter(is_kept).count()
    };
    let n_false = n_kept(&[Fix::Time(0.0); 3]);
    assert!(n_false <= 5, "{n_false}");
    let n_true = n_kept(&[Fix::Time(-25.0)]);
    assert!(n_true >= 980, "{n_true}");
}
