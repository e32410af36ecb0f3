//! Carries costs over to edited text. An expression that was edited loses its measured cost.

use hotfuse_syntax::{Module, TextRange};

use crate::attribute::{Attribution, OperatorCost, function_name};
use crate::flame::Flame;
use crate::places::{FileCosts, Freshness, FunctionCost, Place, Precision, Site};
use crate::text_map::TextMap;

/// Returns a function that tells where a range of `old` stands in `new`, unless an edit touched it.
pub fn follow_ranges<'a>(
    old: &'a str,
    new: &'a str,
) -> impl Fn(TextRange) -> Option<TextRange> + 'a {
    let map = TextMap::new(old, new);
    move |range| map.range(range)
}

impl Attribution {
    /// Moves one file's costs from the text `old` to the text `new`.
    ///
    /// The totals stay the same. The cost of an edited place goes to its function as a whole, or
    /// becomes unplaced if the function is gone.
    pub fn follow(&mut self, file_idx: usize, old: &Module, new: &Module) {
        let map = TextMap::new(old.text(), new.text());
        let placed = std::mem::take(&mut self.files[file_idx]);
        let (mut costs, edited) = placed.followed(&map, new);
        for EditedPlace {
            place,
            function_idx,
        } in edited
        {
            if let Some(function_idx) = function_idx {
                costs.book_on_function(place, function_idx);
                continue;
            }
            for site in &place.sites {
                self.unplace(site);
            }
        }
        costs
            .places
            .sort_by_key(|place| (place.range, place.precision));
        self.files[file_idx] = costs;
        let follow_line = |line: &mut u32| {
            let moved = map.byte(old.lines().range(*line, old.text()).start);
            *line = moved.map_or((*line).min(new.lines().n_lines()), |offset| {
                new.line(offset)
            });
        };
        for place in self.files.iter_mut().flat_map(|file| &mut file.places) {
            let sharers = place
                .sites
                .iter_mut()
                .flat_map(|site| &mut site.shared_with);
            let owners = place
                .shared_kernels
                .iter_mut()
                .map(|kernel| &mut kernel.counted_at);
            let sharers = sharers
                .chain(owners)
                .map(|sharer| (sharer.file_idx, &mut sharer.line));
            let callees = place
                .callees
                .iter_mut()
                .map(|callee| (callee.file_idx, &mut callee.line));
            for (_, line) in sharers
                .chain(callees)
                .filter(|(other_idx, _)| *other_idx == file_idx)
            {
                follow_line(line);
            }
        }
        self.flame.follow(file_idx, &map);
    }

    fn unplace(&mut self, site: &Site) {
        match self
            .unplaced
            .iter_mut()
            .find(|operator| operator.op == site.op)
        {
            Some(operator) => {
                operator.n_calls += site.n_calls;
                operator.cost += site.cost;
                operator.by_step += &site.by_step;
            }
            None => self.unplaced.push(OperatorCost {
                op: site.op.clone(),
                label: site.label,
                n_calls: site.n_calls,
                cost: site.cost,
                by_step: site.by_step.clone(),
            }),
        }
    }
}

/// A place whose text has changed.
struct EditedPlace<'a> {
    place: &'a Place,
    /// The new index of the place's function, or `None` if the function is gone.
    function_idx: Option<usize>,
}

impl FileCosts {
    /// Returns a copy of these costs, moved from their positions in `old` to their positions in
    /// `new`.
    pub fn follow(&self, old: &Module, new: &Module) -> Self {
        self.followed(&TextMap::new(old.text(), new.text()), new).0
    }

    fn book_on_function(&mut self, edited: &Place, function_idx: usize) {
        let is_whole = |place: &Place| {
            place.function_idx == function_idx && place.precision == Precision::Function
        };
        let Some(whole) = self.places.iter_mut().find(|place| is_whole(place)) else {
            let range = self.functions[function_idx].header;
            self.places.push(Place {
                range,
                function_idx,
                precision: Precision::Function,
                ..edited.clone()
            });
            return;
        };
        whole.inclusive += edited.inclusive;
        whole.callees.extend(edited.callees.iter().cloned());
        for site in &edited.sites {
            match whole.sites.iter_mut().find(|known| known.op == site.op) {
                Some(known) => {
                    known.n_calls += site.n_calls;
                    known.cost += site.cost;
                    known.by_step += &site.by_step;
                    known.inputs.extend(site.inputs.iter().cloned());
                    known.kernels.extend(site.kernels.iter().cloned());
                }
                None => whole.sites.push(site.clone()),
            }
        }
        whole
            .sites
            .sort_by_key(|site| std::cmp::Reverse(site.cost.weight()));
    }

    /// Returns the costs at their new positions, and the places that have no new position because
    /// they were edited.
    fn followed(&self, map: &TextMap<'_>, new: &Module) -> (Self, Vec<EditedPlace<'_>>) {
        let mut costs = Self {
            peak_memory: self.peak_memory,
            compiled: self.compiled.followed(|range| map.range(range)),
            ..Self::default()
        };
        let mut edited = Vec::new();
        let mut new_idx = Vec::new();
        for function in &self.functions {
            let followed = function.followed(map, new);
            new_idx.push(followed.is_some().then_some(costs.functions.len()));
            costs.functions.extend(followed);
        }
        for place in &self.places {
            let Some(function_idx) = new_idx[place.function_idx] else {
                edited.push(EditedPlace {
                    place,
                    function_idx: None,
                });
                continue;
            };
            let function = &costs.functions[function_idx];
            let range = match place.precision {
                Precision::Expression => map.range(place.range).filter(|&range| new.is_node(range)),
                Precision::Line => map.range(place.range).filter(|&range| {
                    new.text()[new.full_lines(range)].trim() == &new.text()[range]
                }),
                Precision::Function => Some(function.header),
            };
            match range {
                Some(range) if function.range.contains(range) => {
                    costs.places.push(Place {
                        range,
                        function_idx,
                        ..place.clone()
                    });
                }
                _ => edited.push(EditedPlace {
                    place,
                    function_idx: Some(function_idx),
                }),
            }
        }
        (costs, edited)
    }
}

impl FunctionCost {
    /// Finds this function in the edited `module`. Gives `None` if its header or its name has
    /// changed.
    fn followed(&self, map: &TextMap<'_>, module: &Module) -> Option<Self> {
        // A file's top level has an empty header, which stays where it is.
        let header = if self.header.length() == 0 {
            self.header
        } else {
            map.range(self.header)?
        };
        let (id, function) = module
            .functions()
            .find(|(_, function)| function.header == header)?;
        if function_name(module, id) != self.name {
            return None;
        }
        let mut freshness = self.freshness;
        if freshness == Freshness::Current && !map.is_same_code(self.range, function.range) {
            freshness = Freshness::Edited;
        }
        Some(Self {
            header,
            range: function.range,
            freshness,
            ..self.clone()
        })
    }
}

impl Flame {
    fn follow(&mut self, file_idx: usize, map: &TextMap<'_>) {
        if let Some((caller_idx, range)) = self.caller
            && caller_idx == file_idx
        {
            self.caller = map.range(range).map(|range| (file_idx, range));
        }
        for child in &mut self.children {
            child.follow(file_idx, map);
        }
    }
}
