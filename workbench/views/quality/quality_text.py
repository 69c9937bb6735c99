"""A comparison for a terminal."""

from workbench.quality.analysis.results import Results
from workbench.views.quality import quality_tables as tables
from workbench.views.quality.tool_failures import failures_of


def comparison_text(results: Results) -> str:
    assessments = results.assess()
    tasks = tables.task_table(assessments)
    failures = failures_of(results)
    paragraphs = [
        tables.headline(assessments),
        tables.verdict_table(assessments).to_string(index=False),
        *(f"{each.label}: {each.verdict.reason}" for each in assessments[1:]),
        *([] if tasks.empty else [tasks.to_string(index=False)]),
        *([] if failures.calls.empty else [repr(failures)]),
        *tables.lost_answers(results),
        *tables.diagnosis_lines(results, assessments),
        *tables.recipe_commands(results, assessments),
        *(f"Note: {warning}" for warning in results.warnings),
        results.scope(assessments[-1].run),
        f"Saved as {results.experiment_id}. To read it token by token: kv-workbench app",
    ]
    return "\n\n".join(paragraphs)
