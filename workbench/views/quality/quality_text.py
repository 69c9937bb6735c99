"""A comparison for a terminal: what happened, then the statistics."""

from workbench.quality.analysis.results import Results
from workbench.views.quality import diagnosis_words, quality_words
from workbench.views.quality import quality_tables as tables
from workbench.views.quality.tool_failures import failures_of


def comparison_text(results: Results) -> str:
    assessments = results.assess()
    tasks = tables.plain_task_table(assessments)
    decoded, astray = tables.decoded_table(assessments), tables.astray_table(assessments)
    failures = failures_of(results)
    paragraphs = [
        *quality_words.findings(assessments),
        *diagnosis_words.advice(results, assessments),
        *tables.recipe_commands(results, assessments),
        *tables.lost_answers(results),
        *([] if failures.calls.empty else [repr(failures)]),
        *(f"Note: {warning}" for warning in results.warnings),
        "The statistics\n--------------",
        tables.verdict_table(assessments).to_string(index=False),
        *(t.to_string(index=False) for t in (decoded, astray.head(), tasks) if not t.empty),
        tables.statistics_key(results.margins),
        *tables.reasons(assessments),
        *tables.diagnosis_lines(results, assessments),
        results.scope(assessments[-1].run),
        f"Saved as {results.experiment_id}. To read it token by token: kv-workbench app",
    ]
    return "\n\n".join(paragraphs)
