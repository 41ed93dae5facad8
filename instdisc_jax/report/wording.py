"""Puts the report's findings into words."""

from instdisc_jax.report.advice import Remedy
from instdisc_jax.report.evidence import Evidence, NotClasses, Percentages, Rival
from instdisc_jax.report.findings import Outlier, Trait
from instdisc_jax.report.history import Metric
from instdisc_jax.report.verdict import LEAST_PICTURES, Kind, Verdict
from instdisc_jax.runs.snapshot import Snapshot

LEAK = "the held-out set has a copy of it"

REMEDIES = {
    Remedy.LABEL: "To measure accuracy, label some pictures here or sort them into subfolders, "
    "and make the report of that.",
    Remedy.NO_LABELS: "If the folders are not classes, that is no fault. Judge it without them:",
    Remedy.ADAPT: "Adapt it to these pictures:",
    Remedy.AGAIN: "Check that the pictures differ, and train again with the default settings:",
    Remedy.FROM_SCRATCH: "These pictures may suit an encoder trained on them alone:",
    Remedy.FINISH: "It has not finished: run its train command again to go on.",
    Remedy.LONGER: "Train for longer, from these weights:",
    Remedy.PRETRAINED: "Start from a pretrained encoder:",
}

# Each chart's title, and what it says beneath.
CURVES = {
    Metric.LOSS: ("Loss", ""),
    Metric.BANK_ACCURACY: (
        "kNN accuracy against the bank, %",
        "Held-out pictures, by the vote of the bank's rows. The verdict has a sample of the "
        "finished embeddings vote among themselves, so its figure differs.",
    ),
    Metric.BANK_SIMILARITY: ("Similarity of a bank row to its fresh embedding", ""),
    Metric.BANK_DIMENSIONS: (
        "Dimensions that the bank's rows spread over",
        "The bank holds the training head's outputs for altered views. The verdict counts the "
        "dimensions of the finished embeddings, so its figure differs.",
    ),
    Metric.SAME_CLASS: ("Nearest negatives in the same class, %", ""),
    Metric.LEARNING_RATE: ("Learning rate", ""),
    Metric.SPEED: ("Images per second", ""),
}

_RIVALS = {
    Rival.OURS: "this encoder",
    Rival.UNTRAINED: "the encoder untrained",
    Rival.PIXELS: "raw pixels",
    Rival.GUESS: "a guess of the commonest label",
}
_HEADLINES = {
    Kind.UNTESTED: "The encoder matches altered views to their pictures. Only labels can show "
    "whether its neighbours are better than an untrained one's.",
    Kind.UNTRAINED: "This encoder has hardly been trained: its neighbours mean little.",
    Kind.COLLAPSED: "The embeddings have collapsed: nearly all pictures get the same one.",
    Kind.WEAK: "These embeddings are not clearly better than a baseline.",
}
_TRAITS = {  # For far less, and for far more.
    Trait.BRIGHTNESS: ("darker", "brighter"),
    Trait.CONTRAST: ("fainter", "harsher"),
    Trait.ROUGHNESS: ("smoother", "noisier"),
    Trait.AREA: ("smaller", "larger"),
    Trait.ASPECT: ("taller", "wider"),
}


def _origin(run: Snapshot) -> str:
    """Returns where the weights came from, or "" if training began with random ones."""
    settings = run.settings
    if not settings.data.source:
        return f"a pretrained {settings.model.name}"
    if settings.teacher:
        return f"a student of {settings.teacher}"
    if not settings.init:
        return ""
    return (
        f"trained further from {settings.init}" if run.step else f"the pretrained {settings.init}"
    )


def encoder(run: Snapshot) -> str:
    kind = "run" if run.settings.data.source else "imported model"
    parts = f"{kind} {run.path.name}", _origin(run), f"at step {run.step:,}" if run.step else ""
    return f"Embedded by the {', '.join(filter(None, parts))}."


def headline(run: Snapshot, verdict: Verdict) -> str:
    kind, evidence = verdict.kind, verdict.evidence
    if kind is Kind.GOOD and verdict.trained_here:
        return "Training worked: pictures with the same label lie near each other."
    if kind is Kind.GOOD:
        return f"This {'' if run.step else 'pretrained '}encoder suits these pictures."
    if kind is Kind.UNKNOWN:
        name = f"this encoder, {_origin(run)}" if _origin(run) else "these embeddings"
        return f"There is too little evidence here to judge {name}: {_lack(evidence)}."
    if kind is Kind.WEAK and evidence.not_classes is NotClasses.NOT_TOLD_APART:
        return "These embeddings do not tell the folders apart."
    return _HEADLINES[kind]


def _lack(evidence: Evidence) -> str:
    if evidence.pictures < LEAST_PICTURES:
        return f"there are under {LEAST_PICTURES} pictures"
    return "that takes pictures with labels"


def _listed(scores: Percentages) -> str:
    return "; ".join(f"{value:.1f}% with {_RIVALS[rival]}" for rival, value in scores.items())


def facts(verdict: Verdict) -> list[str]:
    evidence, losses, found = verdict.evidence, verdict.losses, []
    if evidence.accuracy:
        found.append(
            f"Among {evidence.labelled:,} pictures, the nearest vote for the right "
            f"{'folder' if evidence.not_classes else 'label'} in {_listed(evidence.accuracy)}."
        )
    if evidence.agreement:
        found.append(
            f"An altered view finds its own picture among {evidence.pictures:,} in "
            f"{_listed(evidence.agreement)}. That is the training task, and no accuracy."
        )
    found.append(
        f"Two pictures' similarity is {evidence.similarity:z.2f} on average, where 1 is collapse, "
        f"and they spread over {evidence.dimensions:.0f} dimensions."
    )
    if len(losses) > 1:
        found.append(f"The loss went from {losses[0]:g} to {losses[-1]:g}.")
    if verdict.trained_here:
        found.append(
            "These figures are of the finished embeddings. The charts under Training are of the "
            "bank that training kept, so their accuracy and dimensions differ."
        )
    return found


def not_classes(evidence: Evidence) -> str:
    if evidence.not_classes is NotClasses.DATED:
        return "The folders are named by date, so they are not taken for classes."
    if evidence.not_classes is NotClasses.NOT_TOLD_APART:
        best = max(x for rival, x in evidence.accuracy.items() if rival is not Rival.GUESS)
        return (
            f"The folders are not taken for classes: similar pictures tell a picture's folder in "
            f"{best:.0f}% of cases, and always guessing the largest gives "
            f"{evidence.accuracy[Rival.GUESS]:.0f}%."
        )
    return ""


def outlier(found: Outlier, threshold: float | None = None) -> str:
    if threshold is not None:
        return f"It {'fails' if found.score > threshold else 'passes'} the inspection."
    distance = f"Its nearest pictures are {found.ratio:,.1f} times as far away as is usual here."
    if found.blank:
        return f"It is blank, or nearly. {distance}"
    words = [_TRAITS[trait][more] for trait, more in found.traits.items()]
    return f"It is much {' and '.join(words)} than the others. {distance}" if words else distance
