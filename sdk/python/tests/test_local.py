import sys
import unittest

from belfry_sdk import Child, Jobs, Listener


class LocalTest(unittest.TestCase):
    def test_each_shard_has_its_parameter_and_its_own_result(self):
        jobs = Jobs()
        jobs.simple("half")(lambda context: 10 / int(context.shard_parameter))
        good, bad = jobs.run_locally("any name", shard_parameters=["2", "0"])
        self.assertEqual((good.output, good.error), (5, None))
        self.assertEqual(bad.message, "ZeroDivisionError: division by zero")
        self.assertIn("Traceback", bad.error)

    def test_an_output_that_is_not_json_or_an_unknown_job_fails_the_attempt(self):
        jobs = Jobs()
        jobs.simple("set")(lambda context: {1})
        jobs.simple("nan")(lambda context: context.save(float("nan")))
        messages = [jobs.run_locally(name)[0].message.split(":")[0] for name in ["set", "nan", "other"]]
        self.assertEqual(messages, ["TypeError", "ValueError", "LookupError"])

    def test_an_exit_or_a_huge_text_fails_only_the_attempt(self):
        jobs = Jobs()
        jobs.simple("exit")(lambda context: sys.exit("x" * 5_000_000))
        jobs.simple("huge")(lambda context: "x" * 5_000_000)
        self.assertEqual(jobs.run_locally("exit")[0].message, "SystemExit: " + "x" * 4084)
        self.assertEqual(
            jobs.run_locally("huge")[0].message, "ValueError: the result is over the limit of 4 MB"
        )

    def test_a_dataflow_takes_one_batch_unless_it_streams(self):
        jobs, batches, seen = Jobs(), [None, [3], [2], [1]], []
        jobs.dataflow("flow", lambda context: batches.pop(), lambda context, items: seen.extend(items))
        jobs.run_locally("flow")
        self.assertEqual(seen, [1])
        jobs.run_locally("flow", props={"streaming.process": "TRUE"})
        self.assertEqual(seen, [1, 2, 3])

    def test_listeners_nest_around_a_failure(self):
        seen = []

        class Witness(Listener):
            def before(self, context):
                seen.append(self)

            def after(self, context, error):
                seen.append((self, type(error)))

        outer, inner = Witness(), Witness()
        jobs = Jobs([outer, inner])
        jobs.simple("job")(lambda context: context.inputs[0])
        jobs.run_locally("job")
        self.assertEqual(seen, [outer, inner, (inner, IndexError), (outer, IndexError)])

    def test_a_task_steps_through_its_children_and_a_sleep(self):
        jobs = Jobs()
        jobs.simple("length")(lambda context: len(context.parameter))

        @jobs.simple("sum")
        def add_up(context):
            context.save(context.state + 1)
            if context.state == 0:
                return context.spawn(Child("length", word) for word in ["ab", "cde"])
            if context.state == 1:
                return context.sleep(86_400)
            return sum(child["shards"][0]["output"] for child in context.inputs)

        [shard] = jobs.run_locally("sum", state=0)
        self.assertEqual((shard.output, shard.state, shard.steps), (5, 3, 3))
