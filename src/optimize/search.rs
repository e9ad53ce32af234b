//! The two rounds of an optimization, each of which saturates the e-graph and then extracts from it.
//!
//! The first rewrites the model. The second selects: its rules see only the graph that the first
//! chose, and offer fused ops and other layouts for parts of it.

use std::sync::Arc;

use super::Optimizer;
use super::chosen::Chosen;
use super::costs::{Prices, Start};
use crate::cancel;
use crate::egraph::{EGraph, Saturation, Setup, Stop, Watch};
use crate::error::Result;
use crate::graph::Graph;
use crate::lang::{Deferred, Entry, Rule, Rules};

pub struct Search {
    pub egraph: EGraph,
    /// What the first round chose.
    pub rewritten: Chosen,
    /// What the second round chose, if its rules had anything to offer.
    pub selected: Option<Chosen>,
    /// The first limit that a round met, and the iterations of both.
    pub saturation: Saturation,
    /// The rules on dims and the facts that concluded something, once for each conclusion.
    pub conclusions: Vec<Arc<str>>,
    /// What became of the rule that the user asked about.
    pub watch: Watch,
}

impl Search {
    pub fn run(
        optimizer: &Optimizer,
        model: &Graph,
        rules: &Rules,
        prices: &Prices,
    ) -> Result<Self> {
        let lacks =
            |egraph: &EGraph, class, op: &_, args: &_| prices.lacks(egraph, class, op, args);
        let watched = optimizer.why_not.as_deref();
        let mut watch = Watch::default();

        let setup = Setup {
            whole: prices.kept_whole(),
            ..optimizer.target.setup(rules)
        };
        let mut egraph = EGraph::new(model, setup);
        if optimizer.is_in_body {
            // What reads a body's outputs, the next iteration included, is not in its e-graph.
            for output in &model.outputs {
                if let Some(class) = egraph.class_of(output.1) {
                    egraph.keep_bits_of(class);
                }
            }
        }
        let conclusions = egraph.reason_about_dims()?;
        let rewrites =
            |entry: &Entry, rule: &Deferred<Rule>| optimizer.uses(entry, rule) && !rule.selects;
        let mut saturation = egraph.saturate(&rewrites, &lacks, watched.zip(Some(&mut watch)));
        if saturation.stop != Stop::Saturated {
            // A rule that used up the budget must not keep the graph from becoming legal.
            egraph.saturate(
                &|entry, rule| rewrites(entry, rule) && rule.lowers,
                &lacks,
                None,
            );
        }
        cancel::check()?;
        let written = Start::written(&egraph, model);
        let rewritten = Chosen::extract(&egraph, model, prices, &written, &watch);

        let mut selected = None;
        if rewritten.illegal.is_empty() {
            let firings = watch.fired.len();
            let steps = egraph.steps();
            egraph.focus_on(rewritten.numbers());
            let selects =
                |entry: &Entry, rule: &Deferred<Rule>| optimizer.uses(entry, rule) && rule.selects;
            let selection = egraph.saturate(&selects, &lacks, watched.zip(Some(&mut watch)));
            if egraph.steps() > steps {
                // A watched rule fires in one of the rounds only, and only that one can tell why it lost.
                let unwatched = Watch::default();
                let watch = if firings == 0 { &watch } else { &unwatched };
                let start = rewritten.as_start(&egraph);
                selected = Some(Chosen::extract(&egraph, model, prices, &start, watch));
                saturation.iterations += selection.iterations;
                if saturation.stop == Stop::Saturated {
                    saturation.stop = selection.stop;
                }
            }
        }
        cancel::check()?;
        prices.check()?;
        Ok(Self {
            egraph,
            rewritten,
            selected,
            saturation,
            conclusions,
            watch,
        })
    }

    /// The graph that came of it.
    pub fn result(&self) -> &Chosen {
        self.selected.as_ref().unwrap_or(&self.rewritten)
    }

    /// What each round chose.
    pub fn rounds(&self) -> impl Iterator<Item = &Chosen> {
        [&self.rewritten].into_iter().chain(&self.selected)
    }
}
