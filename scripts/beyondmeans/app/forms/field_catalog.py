"""Every field of the form, by section, with the most used fields first.

The labels are written for psychologists. To make a config key editable, add a field to `SECTIONS`.
"""

from beyondmeans.app.forms import entry_dialogs
from beyondmeans.app.forms.form_fields import (
    FormField,
    GroupField,
    ItemsField,
    LayoutField,
    MappingField,
    PersonField,
    WideBlocksField,
)
from beyondmeans.app.forms.study_draft import ALL_LAYOUTS, Choices, StudyDraft

_ITEM_LAYOUTS = ("items", "wide", "long")  # with answers to individual items
_RESPONDENT_LAYOUTS = ("items", "score", "wide", "long")  # with rows of individual respondents

_LAYOUT_LABELS = {
    "items": "A column for each item",
    "score": "One column of scores",
    "wide": "Columns for each occasion",
    "long": "A row for each person and item",
    "counts": "A table of frequencies",
}
_REPEATS_LABELS = {
    "stop": "Stop, and tell me",
    "keep": "Keep all, as repeated ratings",
    "first": "Keep the first",
    "last": "Keep the last",
}
_UNIT_LABELS = {"mean": "The mean of the items", "sum": "The sum of the items"}
_OFF_GRID_LABELS = {"stop": "Stop, and tell me", "round": "Round it", "drop": "Leave out its row"}
_UNUSED_VALUES_LABELS = {"stop": "Stop, and tell me", "keep": "Keep the scale as it is"}
_VARIANT_LABELS = {"extended": "Extended", "published": "As published"}


def _get_person_choices(draft: StudyDraft) -> Choices:
    return draft.get_column_choices() | {PersonField.EMPTY_LIST_CHOICE: "(No column names people)"}


SECTIONS: dict[str, list[FormField]] = {
    "Groups and scores": [
        GroupField(
            "group",
            "Groups",
            "multiselect",
            StudyDraft.get_column_choices,
            is_required=True,
            placeholder="A column, or several to cross",
        ),
        LayoutField("layout", "The file has", choice_labels=_LAYOUT_LABELS),
        FormField(
            "long.item",
            "Column that names the item",
            "select",
            StudyDraft.get_column_choices,
            layouts=["long"],
            is_required=True,
        ),
        FormField(
            "long.answer",
            "Column of answers",
            "select",
            StudyDraft.get_column_choices,
            layouts=["long"],
            is_required=True,
        ),
        ItemsField(
            "items",
            "Items",
            "multiselect",
            StudyDraft.get_item_choices,
            layouts=["items", "long"],
            is_required=True,
            allows_custom_values=True,
            placeholder="The items of one scale",
        ),
        FormField(
            "score",
            "Score",
            "select",
            StudyDraft.get_column_choices,
            layouts=["score"],
            is_required=True,
        ),
        FormField(
            "counts",
            "Columns of frequencies",
            "multiselect",
            StudyDraft.get_item_choices,
            layouts=["counts"],
            is_required=True,
            allows_custom_values=True,
            hint="One for each score, lowest first.",
        ),
        WideBlocksField(
            "wide",
            "Occasions",
            layouts=["wide"],
            is_required=True,
            add_label="Add an occasion",
            build_dialog=entry_dialogs.build_time_point_dialog,
            hint="Earliest first.",
        ),
        FormField(
            "reverse",
            "Reverse-keyed items",
            "multiselect",
            StudyDraft.get_selected_items,
            layouts=_ITEM_LAYOUTS,
            placeholder="None",
        ),
        FormField(
            "scale.min", "Lowest answer", layouts=ALL_LAYOUTS, is_required=True, is_narrow=True
        ),
        FormField(
            "scale.max", "Highest answer", layouts=ALL_LAYOUTS, is_required=True, is_narrow=True
        ),
        FormField(
            "scale.n_items",
            "Items in the score",
            layouts=["score", "counts", "wide", "summary"],
            placeholder="1",
            hint="The lowest and highest answers are those to one item.",
        ),
        FormField(
            "unit",
            "A score is",
            "select",
            choice_labels=_UNIT_LABELS,
            layouts=ALL_LAYOUTS,
            placeholder="Default: the mean",
        ),
        FormField(
            "missing",
            "Codes for no answer",
            "multiselect",
            StudyDraft.get_answer_choices,
            allows_custom_values=True,
            placeholder="Such as -9 or 99",
        ),
        FormField(
            "labels",
            "Answers in words",
            "multiselect",
            StudyDraft.get_answer_choices,
            allows_custom_values=True,
            layouts=_RESPONDENT_LAYOUTS,
            placeholder="If not numbers: pick them, lowest first",
            has_mapping_field=True,
        ),
        MappingField(
            "labels",
            "Numbers of the answers",
            layouts=(),
            add_label="Set the numbers",
            build_dialog=entry_dialogs.build_labels_dialog,
            hint="They must follow the order of the options.",
        ),
    ],
    "Comparisons and estimates": [
        FormField(
            "reference",
            "Compare the others with",
            "select",
            StudyDraft.get_reference_choices,
            layouts=ALL_LAYOUTS,
            placeholder="No reference group",
        ),
        MappingField(
            "contrasts",
            "Comparisons of sets of groups",
            add_label="Add a comparison",
            build_dialog=entry_dialogs.build_contrast_dialog,
            describe_entry=entry_dialogs.describe_contrast,
        ),
        FormField("interval", "Interval", layouts=ALL_LAYOUTS, is_narrow=True),
        FormField("quantiles", "Quantiles", "numbers", is_narrow=True),
        FormField(
            "cutoffs",
            "Cutoffs",
            "numbers",
            hint="The share strictly above each is estimated: for 10 or more, enter 9.",
        ),
        FormField("smallest_effect", "Smallest difference that matters", layouts=ALL_LAYOUTS),
    ],
    "Who is included": [
        MappingField(
            "where",
            "Filters",
            get_choices=StudyDraft.get_column_choices,
            add_label="Filter by",
            build_dialog=entry_dialogs.build_filter_dialog,
        ),
        MappingField(
            "recode",
            "Renamed or merged values",
            get_choices=StudyDraft.get_recodable_columns,
            add_label="Rename in",
            build_dialog=entry_dialogs.build_recode_dialog,
        ),
        MappingField(
            "order",
            "Order of values",
            get_choices=StudyDraft.get_group_columns,
            add_label="Put in order",
            build_dialog=entry_dialogs.build_order_dialog,
        ),
        FormField("min_items", "Fewest items answered", layouts=_ITEM_LAYOUTS, placeholder="All"),
        FormField("min_size", "Smallest group to keep", placeholder="Any size"),
    ],
    "Repeated measures and sampling": [
        PersonField(
            "person",
            "Participant ID",
            "multiselect",
            _get_person_choices,
            layouts=_RESPONDENT_LAYOUTS,
            placeholder="If a person has several rows",
        ),
        FormField(
            "time",
            "Time or occasion",
            "select",
            StudyDraft.get_column_choices,
            layouts=_RESPONDENT_LAYOUTS,
        ),
        FormField(
            "repeats",
            "If a person has several rows in a group",
            "select",
            choice_labels=_REPEATS_LABELS,
            prerequisite_key="person",
        ),
        FormField(
            "nested_in",
            "People are nested in",
            "multiselect",
            StudyDraft.get_column_choices,
            layouts=_RESPONDENT_LAYOUTS,
            placeholder="Schools, therapists: outermost first",
        ),
        FormField(
            "weight",
            "Survey weights",
            "select",
            StudyDraft.get_column_choices,
            layouts=_RESPONDENT_LAYOUTS,
        ),
        FormField(
            "strata",
            "Survey strata",
            "select",
            StudyDraft.get_column_choices,
            layouts=_RESPONDENT_LAYOUTS,
        ),
        FormField(
            "replicate_weights.columns",
            "Replicate weights",
            "multiselect",
            StudyDraft.get_item_choices,
            prerequisite_key="weight",
            allows_custom_values=True,
        ),
        FormField(
            "replicate_weights.factor",
            "Factor of the replicates",
            prerequisite_key="replicate_weights",
            is_required=True,
        ),
    ],
    "Covariates": [
        FormField(
            "covariates",
            "Adjust for",
            "multiselect",
            StudyDraft.get_column_choices,
            placeholder="Such as age",
            has_mapping_field=True,
        ),
        MappingField(
            "covariates",
            "Types of covariates",
            prerequisite_key="covariates",
            add_label="Set the types",
            build_dialog=entry_dialogs.build_covariate_kinds_dialog,
        ),
        FormField(
            "moderated_by", "The difference may depend on", "select", StudyDraft.get_column_choices
        ),
    ],
    "Sites and pooling": [
        FormField(
            "split_by",
            "One study for each",
            "select",
            StudyDraft.get_column_choices,
            hint="Such as each lab. Their results are pooled.",
        ),
        FormField(
            "outcome",
            "What was measured",
            layouts=ALL_LAYOUTS,
            hint="Studies with the same outcome are pooled.",
        ),
        FormField(
            "sample",
            "Who was measured",
            layouts=ALL_LAYOUTS,
            hint="Give studies of the same people the same name.",
        ),
        MappingField(
            "moderators",
            "Facts about the study",
            layouts=ALL_LAYOUTS,
            add_label="Add a fact",
            build_dialog=entry_dialogs.build_moderator_dialog,
        ),
    ],
    "Headings": [
        FormField(
            "title", "Title of the report", layouts=ALL_LAYOUTS, placeholder="The study's name"
        ),
        FormField("score_label", "Name of the score", placeholder="Such as Anxiety (GAD-7)"),
    ],
    "Planning the next study": [
        FormField(
            "power.sizes", "Sizes of a group to try", "numbers", placeholder="Such as 50, 100"
        ),
        FormField(
            "power.effect",
            "Mean difference to plan for",
            prerequisite_key="power",
            placeholder="What this study suggests",
        ),
        FormField(
            "power.replicates",
            "Simulated studies of each size",
            prerequisite_key="power",
            is_narrow=True,
        ),
    ],
    "Unusual scales": [
        FormField(
            "count",
            "Each row stands for this many people",
            "select",
            StudyDraft.get_column_choices,
            layouts=["score", "items"],
        ),
        FormField("scale.step", "Step between answers", layouts=ALL_LAYOUTS),
        FormField(
            "off_grid",
            "If a value is between two possible ones",
            "select",
            choice_labels=_OFF_GRID_LABELS,
        ),
        FormField(
            "unused_values",
            "If the answers seem to fit another scale",
            "select",
            choice_labels=_UNUSED_VALUES_LABELS,
        ),
        MappingField(
            "per_item",
            "Items with their own range",
            get_choices=StudyDraft.get_selected_items,
            layouts=_ITEM_LAYOUTS,
            add_label="Set for",
            build_dialog=entry_dialogs.build_item_range_dialog,
        ),
    ],
    "Files": [
        FormField(
            "data",
            "Data files",
            "multiselect",
            StudyDraft.get_file_choices,
            is_required=True,
            hint="Several are stacked.",
        ),
        FormField("sheet", "Sheet", placeholder="The first", is_narrow=True),
        FormField("encoding", "Code page", placeholder="Automatic", is_narrow=True),
        FormField("join.data", "More columns from", "select", StudyDraft.get_file_choices),
        FormField(
            "join.by",
            "Matched by",
            "multiselect",
            StudyDraft.get_column_choices,
            prerequisite_key="join",
            is_required=True,
        ),
    ],
    "Model": [
        FormField("variant", "Model", "select", choice_labels=_VARIANT_LABELS, is_narrow=True),
        FormField("link", "Link", "select", is_narrow=True),
        FormField("sampler.draws", "Draws per chain", is_narrow=True),
        FormField("sampler.seed", "Seed", is_narrow=True),
    ],
}
FIELDS = [field for fields in SECTIONS.values() for field in fields]
