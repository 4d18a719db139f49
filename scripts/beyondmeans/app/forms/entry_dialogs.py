"""The dialogs that each edit one entry of a mapping-valued config key.

Every `build_*_dialog` function takes the draft and the name of the entry, as `MappingField`
requires. The name is "" for a new entry that the user names in the dialog.
"""

import json
from collections import defaultdict
from typing import Any, get_args

from beyondmeans.app.forms.form_fields import EntryDialog, InputControl, get_literal_choices
from beyondmeans.app.forms.study_draft import (
    Choices,
    StudyDraft,
    drop_empty_values,
    format_config_value,
    to_choices,
    to_mapping,
    to_string_list,
)
from beyondmeans.app.project.config_editing import StudyKeys
from beyondmeans.config.data import CovariateKind
from beyondmeans.errors import ConfigError

_COVARIATE_KIND_LABELS = {
    "continuous": "Numbers, with a straight-line effect",
    "categorical": "Categories",
    "spline": "Numbers, with a curved effect",
}
_MIX_LABELS = {"common": "The same mix on both sides", "own": "Each side as it is in the sample"}

# An option of a contrast's operand is the JSON pair [column, level]. With this value as the
# column, the level is the name of a whole group.
_WHOLE_GROUP = ""


def _replace_entry(
    entries: dict[str, Any], old_name: str, new_name: str, entry: Any
) -> dict[str, Any] | None:
    """Return `entries` with `entry` at the position of `old_name`, or last if that is absent.

    An empty `entry` is removed. The result is None if no entry remains.
    """
    if not new_name:
        raise ConfigError("Give it a name.")
    if new_name != old_name and new_name in entries:
        raise ConfigError(f"The name '{new_name}' is taken. Choose another.")
    updated = {new_name if name == old_name else name: value for name, value in entries.items()}
    if entry:
        updated[new_name] = entry
    else:
        updated.pop(new_name, None)
    return updated or None


def _build_entry_change(draft: StudyDraft, key: str, name: str, entry: Any) -> StudyKeys:
    """Return the change that sets the entry `name` of `key`, without renaming it."""
    return {key: _replace_entry(draft.get_mapping(key), name, name, entry)}


def _build_text_input(label: str, value: Any, placeholder: str = "") -> InputControl:
    return InputControl(label, "text", format_config_value(value), placeholder=placeholder)


def _build_tag_input(label: str, values: Any, choices: Choices) -> InputControl:
    """Return a multiselect that also accepts typed values."""
    return InputControl(
        label, "multiselect", to_string_list(values), choices, allows_custom_values=True
    )


def build_filter_dialog(draft: StudyDraft, column: str) -> EntryDialog:
    """Return the dialog for the condition on `column` in `where`."""
    condition = draft.get_mapping("where").get(column)
    operators = to_mapping(condition)
    levels = draft.get_level_choices(column)

    def build_changes(
        included: list[str], excluded: list[str], minimum: str, maximum: str
    ) -> StudyKeys:
        new_operators = drop_empty_values({"not": excluded, "min": minimum, "max": maximum})
        if included and new_operators:
            raise ConfigError("List the values to keep, or use the other boxes, but not both.")
        return _build_entry_change(draft, "where", column, included or new_operators)

    controls = [
        _build_tag_input("Keep only these values", condition, levels),
        _build_tag_input("Or leave out these", operators.get("not"), levels),
        _build_text_input("Keep values of at least", operators.get("min")),
        _build_text_input("Keep values of at most", operators.get("max")),
    ]
    instructions = "The check counts the rows that this leaves out."
    return EntryDialog(f"Filter by {column}", instructions, controls, build_changes)


def build_recode_dialog(draft: StudyDraft, column: str) -> EntryDialog:
    """Return the dialog for the new labels of the values of `column` in `recode`."""
    replacements = draft.get_mapping("recode").get(column, {})
    if not isinstance(replacements, dict):
        return _build_label_recode_dialog(draft, column)
    levels = to_choices(replacements) | draft.get_level_choices(column)

    def build_changes(missing_values: list[str], *new_labels: str) -> StudyKeys:
        entry = drop_empty_values(dict(zip(levels, new_labels, strict=True)))
        entry |= dict.fromkeys(missing_values, "")
        return _build_entry_change(draft, "recode", column, entry)

    recoded_as_missing = [value for value, new_label in replacements.items() if not new_label]
    controls = [InputControl("Treat as missing", "multiselect", recoded_as_missing, levels)]
    for value, label in levels.items():
        controls.append(_build_text_input(label, replacements.get(value), "Unchanged"))
    instructions = "Type a new label for any value. Values with the same label are merged."
    title = f"Rename or merge the values of {column}"
    return EntryDialog(title, instructions, controls, build_changes)


def _build_label_recode_dialog(draft: StudyDraft, label: str) -> EntryDialog:
    """Return the dialog for an entry of `recode` that renames `label` in every group column."""
    entries = draft.get_mapping("recode")

    def build_changes(new_label: str) -> StudyKeys:
        return {"recode": entries | {label: new_label}}

    controls = [_build_text_input(label, entries[label])]
    return EntryDialog("Rename a label", "", controls, build_changes)


def build_order_dialog(draft: StudyDraft, column: str) -> EntryDialog:
    """Return the dialog for the order of the levels of `column` in `order`."""
    levels = draft.get_factor_levels().get(column) or draft.get_level_choices(column)

    def build_changes(ordered_levels: list[str]) -> StudyKeys:
        return _build_entry_change(draft, "order", column, ordered_levels)

    controls = [
        _build_tag_input("Values, in order", draft.get_mapping("order").get(column), levels)
    ]
    instructions = "Pick the values one by one, first to last."
    return EntryDialog(f"The order of {column}", instructions, controls, build_changes)


def build_labels_dialog(draft: StudyDraft, _name: str) -> EntryDialog:
    """Return the dialog for all of `labels`: the number of each verbal answer."""
    numbers = draft.get_mapping("labels")
    answers = to_choices(numbers) | draft.get_answer_choices()

    def build_changes(*new_numbers: str) -> StudyKeys:
        return {"labels": drop_empty_values(dict(zip(answers, new_numbers, strict=True))) or None}

    controls = [_build_text_input(label, numbers.get(answer)) for answer, label in answers.items()]
    instructions = "Give each answer its place on the scale. Leave blank those that mean no answer."
    return EntryDialog("Numbers of the answers", instructions, controls, build_changes)


def build_item_range_dialog(draft: StudyDraft, item: str) -> EntryDialog:
    """Return the dialog for the range and missing codes of `item` in `per_item`."""
    overrides = to_mapping(draft.get_mapping("per_item").get(item))

    def build_changes(minimum: str, maximum: str, missing_codes: list[str]) -> StudyKeys:
        entry = overrides | {"min": minimum, "max": maximum, "missing": missing_codes}
        return _build_entry_change(draft, "per_item", item, drop_empty_values(entry))

    levels = draft.get_level_choices(item)
    controls = [
        _build_text_input("Its lowest answer", overrides.get("min")),
        _build_text_input("Its highest answer", overrides.get("max")),
        _build_tag_input("Its own codes for no answer", overrides.get("missing"), levels),
    ]
    instructions = "Leave blank what is as for the others."
    return EntryDialog(f"The item {item}", instructions, controls, build_changes)


def build_time_point_dialog(draft: StudyDraft, name: str) -> EntryDialog:
    """Return the dialog for the columns of the time point `name` in `wide`."""
    time_column = next(iter(draft.get_mapping("wide")), "occasion")
    blocks = to_mapping(draft.get_mapping("wide").get(time_column))

    def build_changes(new_name: str, columns: list[str]) -> StudyKeys:
        if not columns:
            raise ConfigError("Choose its columns.")
        new_blocks = _replace_entry(blocks, name, new_name, columns)
        changes: StudyKeys = {"wide": {time_column: new_blocks}}
        if time_column not in draft.get_group_columns():
            changes["time"] = time_column
        return changes

    controls = [
        _build_text_input("Name", name, "Such as: before"),
        _build_tag_input("Its items, or its score", blocks.get(name), draft.get_item_choices()),
    ]
    instructions = "Add the occasions earliest first, each with the same items in the same order."
    return EntryDialog("An occasion", instructions, controls, build_changes)


def build_covariate_kinds_dialog(draft: StudyDraft, _name: str) -> EntryDialog:
    """Return the dialog for all of `covariates`, with one multiselect for each kind."""
    kinds = get_args(CovariateKind)
    current_kinds = draft.get_mapping("covariates")

    def build_changes(*selections: list[str]) -> StudyKeys:
        new_kinds: dict[str, str] = {}
        for kind, columns in zip(kinds, selections, strict=True):
            new_kinds |= dict.fromkeys(columns, kind)
        if len(new_kinds) < sum(len(columns) for columns in selections):
            raise ConfigError("Put each covariate in one box only.")
        unassigned = [column for column in draft.get_list("covariates") if column not in new_kinds]
        if unassigned:
            raise ConfigError(f"Put {format_config_value(unassigned)} in a box too.")
        return {"covariates": new_kinds or None}

    choices = to_choices(draft.list_covariates()) | draft.get_column_choices()
    controls = []
    for kind in kinds:
        selected = [column for column in current_kinds if current_kinds[column] == kind]
        label = _COVARIATE_KIND_LABELS.get(kind, kind)
        controls.append(InputControl(label, "multiselect", selected, choices))
    instructions = "Put every covariate in one of the boxes."
    return EntryDialog("Types of covariates", instructions, controls, build_changes)


def build_moderator_dialog(draft: StudyDraft, name: str) -> EntryDialog:
    """Return the dialog for the study-level moderator `name`: a constant or a column."""
    moderators = draft.get_mapping("moderators")
    current_column = format_config_value(to_mapping(moderators.get(name)).get("column"))
    current_constant = "" if current_column else moderators.get(name)

    def build_changes(new_name: str, constant: str, column: str) -> StudyKeys:
        if bool(constant) == bool(column):
            raise ConfigError("Give either a value or a column.")
        entry = constant or {"column": column}
        return {"moderators": _replace_entry(moderators, name, new_name, entry)}

    column_choices = {"": "None"} | draft.get_column_choices()
    controls = [
        _build_text_input("Name", name, "Such as: year"),
        _build_text_input("Its value in this study", current_constant),
        InputControl("Or the column that holds it", "select", current_column, column_choices),
    ]
    instructions = "The pooled effects are related to it."
    return EntryDialog("A fact about the study", instructions, controls, build_changes)


def build_contrast_dialog(draft: StudyDraft, name: str) -> EntryDialog:
    """Return the dialog for the contrast `name`, which compares two sets of groups.

    With crossed group columns, the dialog also offers `across` (an interaction) and `mix`.
    """
    contrasts = draft.get_mapping("contrasts")
    contrast = to_mapping(contrasts.get(name))
    levels_by_column = draft.get_factor_levels()
    if not levels_by_column and not contrast:
        raise ConfigError("There are no groups yet. Complete the study until the check shows them.")

    is_crossed = len(levels_by_column) > 1
    level_options: Choices = {}
    if is_crossed:
        for column, levels in levels_by_column.items():
            level_options |= _encode_operand({column: list(levels)})
    options = level_options | _encode_operand(list(draft.get_group_choices()))
    current_mix = contrast.get("mix")

    def build_changes(
        first: list[str],
        second: list[str],
        new_name: str,
        across_first: list[str] | None = None,
        across_second: list[str] | None = None,
        mix: Any = current_mix,  # kept if the dialog has no advanced controls
    ) -> StudyKeys:
        entry = _decode_operands(first, second)
        if across_first or across_second:
            entry["across"] = _decode_operands(across_first, across_second)
        if mix:
            entry["mix"] = mix
        new_name = new_name or _generate_contrast_name(first, second, "across" in entry)
        return {"contrasts": _replace_entry(contrasts, name, new_name, entry)}

    controls = [
        _build_operand_input("Compare these groups", contrast.get("first"), options),
        _build_operand_input("With these", contrast.get("second"), options),
        _build_text_input("Name", name, "Made from the groups, if left blank"),
    ]
    advanced_controls = []
    if is_crossed or to_mapping(contrast.get("across")):
        advanced_controls = _build_interaction_controls(contrast, level_options)
    return EntryDialog(
        title="A comparison",
        instructions="Differences are the first set minus the second.",
        controls=controls,
        build_changes=build_changes,
        advanced_controls=advanced_controls,
        advanced_title="Interaction and mix",
    )


def describe_contrast(contrast: Any) -> str:
    """Format an unvalidated entry of `contrasts` on one line, such as "a + b minus c"."""
    contrast = to_mapping(contrast)
    description = " minus ".join(
        " + ".join(_encode_operand(contrast.get(key)).values()) for key in ("first", "second")
    )
    if contrast.get("across"):
        description += f", across {describe_contrast(contrast['across'])}"
    return description


def _build_interaction_controls(
    contrast: dict[str, Any], level_options: Choices
) -> list[InputControl]:
    across = to_mapping(contrast.get("across"))
    mix = format_config_value(contrast.get("mix"))
    mix_choices = {"": "Default"} | get_literal_choices("contrasts.mix", _MIX_LABELS)
    return [
        _build_operand_input(
            "For an interaction: that difference among", across.get("first"), level_options
        ),
        _build_operand_input(
            "Minus the same difference among", across.get("second"), level_options
        ),
        InputControl("Mix of the other columns", "select", mix, mix_choices),
    ]


def _build_operand_input(label: str, operand: Any, options: Choices) -> InputControl:
    selected_options = _encode_operand(operand)
    return InputControl(label, "multiselect", list(selected_options), options | selected_options)


def _encode_operand(operand: Any) -> Choices:
    """Convert an operand (group names, or levels by column) to multiselect options."""
    levels_by_column = operand if isinstance(operand, dict) else {_WHOLE_GROUP: operand}
    options = {}
    for column, levels in levels_by_column.items():
        for level in to_string_list(levels):
            label = level if column == _WHOLE_GROUP else f"{column}: {level}"
            options[json.dumps([column, level])] = label
    return options


def _decode_operand(options: list[str]) -> list[str] | dict[str, list[str]]:
    """Invert `_encode_operand`."""
    levels_by_column = defaultdict(list)
    for column, level in map(json.loads, options):
        levels_by_column[column].append(level)
    if _WHOLE_GROUP not in levels_by_column:
        return dict(levels_by_column)
    if len(levels_by_column) > 1:
        raise ConfigError("In one box, pick whole groups or values of columns, but not both.")
    return levels_by_column[_WHOLE_GROUP]


def _decode_operands(first: list[str] | None, second: list[str] | None) -> dict[str, Any]:
    if not first or not second:
        raise ConfigError("Pick something for each of the two sides.")
    return {"first": _decode_operand(first), "second": _decode_operand(second)}


def _generate_contrast_name(first: list[str], second: list[str], is_interaction: bool) -> str:
    name = " vs ".join(
        " + ".join(level for _, level in map(json.loads, options)) for options in (first, second)
    )
    return f"{name}, interaction" if is_interaction else name
