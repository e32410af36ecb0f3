//! Gives each kernel and library call of a compiled graph the context of its first expression.

use std::rc::Rc;

use foldhash::HashMap;
use hotfuse_profile::{Profile, Provenance, SpanId, SpanKind};
use itertools::Itertools;

use super::lines::TracedPlaces;
use crate::contexts::{Contexts, Link, PlaceKey};
use crate::files::{SourceFile, spans_line};

/// Where one launch is booked.
struct Booking<'a> {
    /// The calls from the compiled function down to the launch's first expression.
    links: Vec<Link<'a>>,
    /// The launch's other expressions.
    sharers: Rc<[PlaceKey]>,
}

/// Redirects the contexts of the launches whose source is known. Returns the other expressions of
/// each launch that computes several.
pub(crate) fn place_launches<'a>(
    profile: &Profile,
    files: &'a [SourceFile],
    traced: &TracedPlaces,
    contexts: &mut Contexts<'a>,
) -> HashMap<SpanId, Rc<[PlaceKey]>> {
    let mut bookings = HashMap::default();
    let mut sharers = HashMap::default();
    for &(span, provenance_idx) in &profile.compiler.launches {
        let provenance = &profile.compiler.provenances[provenance_idx as usize];
        let region = profile.region_of(span);
        let booking = bookings
            .entry((
                provenance_idx,
                region.map(|region| profile.span(region).name),
            ))
            .or_insert_with(|| {
                let mut chains = chains(provenance, traced);
                if provenance.may_be_borrowed {
                    chains.retain(|chain| {
                        region.is_some_and(|region| runs(profile, region, chain[0], files))
                    });
                }
                booking(profile, span, chains, files)
            });
        let Some(booking) = booking else { continue };

        let outer = region.map(|region| contexts.of(region)).unwrap_or_default();
        contexts.redirect(span, outer, &booking.links);
        if !booking.sharers.is_empty() {
            sharers.insert(span, Rc::clone(&booking.sharers));
        }
    }
    sharers
}

/// The checked places that lead to each expression, the outermost first. No chain is empty.
fn chains(provenance: &Provenance, traced: &TracedPlaces) -> Vec<Vec<PlaceKey>> {
    let chains = provenance.tracebacks.iter().map(|lines| {
        lines
            .iter()
            .filter_map(|&line| traced.get(line))
            .collect_vec()
    });
    chains.filter(|chain| !chain.is_empty()).collect()
}

/// Whether `region` is the compiled form of the function that holds `place`.
fn runs(profile: &Profile, region: SpanId, place: PlaceKey, files: &[SourceFile]) -> bool {
    let module = &files[place.function.file_idx].module;
    let function = module.function(place.function.id);
    let mut frames = profile
        .children(region)
        .filter_map(|child| profile.frame(profile.span(child).name));
    frames.any(|frame| {
        frame.source_name() == function.name
            && frame
                .line
                .is_some_and(|line| spans_line(module, function, line))
    })
}

fn booking<'a>(
    profile: &Profile,
    span: SpanId,
    mut chains: Vec<Vec<PlaceKey>>,
    files: &'a [SourceFile],
) -> Option<Booking<'a>> {
    let expression = |chain: &[PlaceKey]| chain[chain.len() - 1];
    // A library call also lists the views that make its inputs, which take none of its time.
    let calls_it = |chain: &Vec<PlaceKey>| is_call_of(expression(chain), profile.name(span), files);
    if profile.span(span).kind == SpanKind::Operator && chains.iter().any(calls_it) {
        chains.retain(calls_it);
    }
    chains.sort_by_key(|chain| {
        (
            expression(chain).function.file_idx,
            expression(chain).range(files),
        )
    });

    let mut links = Vec::new();
    for (depth, place) in chains.first()?.iter().enumerate() {
        let module = &files[place.function.file_idx].module;
        let function = module.function(place.function.id);
        // Only the call of the outermost module leaves an event.
        if let Some(class) = function
            .class
            .filter(|_| depth > 0 && function.name == "forward")
        {
            links.push(Link::Module(&module.class(class).name, None));
        }
        links.push(Link::Source(place.function, place.origin));
    }
    Some(Booking {
        links,
        sharers: chains
            .iter()
            .map(|chain| expression(chain))
            .unique()
            .skip(1)
            .collect(),
    })
}

/// Whether the code at `place` names `operator`, as `F.scaled_dot_product_attention(..)` names
/// `aten::_scaled_dot_product_flash_attention`.
fn is_call_of(place: PlaceKey, operator: &str, files: &[SourceFile]) -> bool {
    const N_TELLING_LETTERS: usize = 8;
    let bare = operator
        .rsplit("::")
        .next()
        .unwrap_or(operator)
        .trim_start_matches('_');
    let code = &files[place.function.file_idx].module.text()[place.range(files)];
    bare.get(..N_TELLING_LETTERS)
        .is_some_and(|stem| code.contains(stem))
}
