//! Tests a rule on tensors: its examples, and then instances that are steered into each of its arms.

use rustc_hash::FxHashSet;

use super::arms::arms_of;
use super::invent::{Maker, Seed};
use super::judge::Claim;
use super::probe::{self, Firing, Instance, Probe, Steering};
use super::trial::{EXAMPLE_RUNS, INSTANCE_RUNS, Trial};
use super::{ATTEMPTS, INSTANCES};
use crate::error::{Result, bail, error};
use crate::lang::{Arm, Example, Rule, Rules, Settings};
use crate::op::NodeId;

/// Once there are enough instances, so many more attempts go to arms that none has reached.
const ATTEMPTS_AT_ARMS: usize = 300;

pub struct Search<'a> {
    rules: &'a Rules,
    rule: &'a Rule,
    trial: &'a mut Trial,
    targets: Vec<Settings>,
    /// The examples, and each instance that was the first to reach an arm.
    seeds: Vec<Seed>,
    unreached: Vec<(Arm, String)>,
}

impl<'a> Search<'a> {
    pub fn new(rules: &'a Rules, rule: &'a Rule, trial: &'a mut Trial) -> Self {
        Self {
            rules,
            rule,
            targets: probe::targets(rules, rule, &trial.landmarks.integers),
            trial,
            seeds: Vec::new(),
            unreached: arms_of(rule),
        }
    }

    /// Checks an example or a near miss.
    pub fn example(&mut self, example: &Example) -> Result<()> {
        let (mut probe, bindings) =
            Probe::for_example(self.rules, example, &mut self.trial.random)?;
        let roots = probe.tensors(&example.start, &bindings)?;
        let mut instance = Instance { probe, roots };
        let (firings, refusals) = instance.rewrite(self.rule, &self.targets, Steering::Obeyed);
        let Some(first) = firings.first() else {
            return match refusals.first() {
                _ if !example.fires => {
                    self.keep_near_miss(instance);
                    Ok(())
                }
                Some(refusal) => Err(error!(Rules, "the rule is refused: {refusal}")),
                None => Err(error!(
                    Rules,
                    "the pattern does not match {}",
                    instance.probe.show(&instance.roots)
                )),
            };
        };
        self.run(&instance, &firings, 3 * EXAMPLE_RUNS);

        let probe = &mut instance.probe;
        let results = |firing: &Firing| Vec::from_iter(firing.pairs.iter().map(|pair| pair[1]));
        if !example.fires {
            bail!(
                Rules,
                "the rule fires, and gives {}",
                probe.show(&results(first))
            );
        }
        if let Some(goal) = &example.goal {
            let goal = probe.tensors(goal, &bindings)?;
            let gives = |firing: &Firing, root: NodeId, wanted: NodeId| {
                firing
                    .pairs
                    .iter()
                    .any(|&[left, right]| left == root && probe.same(right, wanted))
            };
            let reaches = |firing| {
                instance
                    .roots
                    .iter()
                    .zip(&goal)
                    .all(|(&root, &wanted)| gives(firing, root, wanted))
            };
            if goal.len() != instance.roots.len() || !firings.iter().any(reaches) {
                bail!(
                    Rules,
                    "the rule gives {}, not {}",
                    probe.show(&results(first)),
                    probe.show(&goal)
                );
            }
        }
        let bindings = first.bindings.clone();
        self.seeds.push(Seed { instance, bindings });
        Ok(())
    }

    /// What is close to a near miss may pass a guard that should have refused it too.
    fn keep_near_miss(&mut self, mut instance: Instance) {
        if let Some(bindings) = instance.bindings(self.rule) {
            self.seeds.push(Seed { instance, bindings });
        }
    }

    /// Tries instances, and gives the arms that none of them has reached.
    pub fn explore(mut self) -> Vec<String> {
        let mut attempts_at_arms = 0;
        for attempt in 0..ATTEMPTS {
            if self.trial.instances >= INSTANCES {
                attempts_at_arms += 1;
                if self.unreached.is_empty()
                    || self.trial.is_refuted()
                    || attempts_at_arms > ATTEMPTS_AT_ARMS
                {
                    break;
                }
            }
            let Trial {
                landmarks, random, ..
            } = &mut *self.trial;
            let maker = Maker::new(self.rules, self.rule, landmarks, random);
            let instance = if self.seeds.is_empty() || attempt % 3 == 0 {
                maker.invent()
            } else {
                maker.vary(&self.seeds[attempt / 3 % self.seeds.len()])
            };
            // A guard that symbols leave unknown may be true at some sizes.
            if let Some(refused) = instance.and_then(|instance| self.attempt(instance)) {
                let Trial {
                    landmarks, random, ..
                } = &mut *self.trial;
                if let Some(fixed) =
                    Maker::new(self.rules, self.rule, landmarks, random).specialize(&refused)
                {
                    self.attempt(fixed);
                }
            }
        }
        let texts: indexmap::IndexSet<String> =
            self.unreached.into_iter().map(|(_, text)| text).collect();
        Vec::from_iter(texts)
    }

    /// Applies the rule and compares the sides. If it does not fire, the instance comes back.
    fn attempt(&mut self, mut instance: Instance) -> Option<Instance> {
        let (mut firings, _) = instance.rewrite(self.rule, &self.targets, Steering::Ignored);
        if firings.is_empty() {
            return Some(instance);
        }
        let is_new = |firing: &Firing| {
            self.unreached
                .iter()
                .any(|(arm, _)| firing.arms.contains(arm))
        };
        if let Some(new) = firings.iter().position(is_new) {
            if self.run(&instance, &firings, EXAMPLE_RUNS) {
                let bindings = firings.swap_remove(new).bindings;
                self.seeds.push(Seed { instance, bindings });
            }
        } else if self.trial.instances < INSTANCES {
            self.run(&instance, &firings, INSTANCE_RUNS);
        }
        None
    }

    /// Whether the sides could be run.
    fn run(&mut self, instance: &Instance, firings: &[Firing], runs: usize) -> bool {
        let pairs: Vec<_> = firings
            .iter()
            .flat_map(|firing| firing.pairs.clone())
            .collect();
        if self
            .trial
            .compare(&instance.probe, &pairs, Claim::of(self.rule), runs)
            .is_err()
        {
            return false;
        }
        let reached: FxHashSet<&Arm> = firings.iter().flat_map(|firing| &firing.arms).collect();
        self.unreached.retain(|(arm, _)| !reached.contains(arm));
        true
    }
}
