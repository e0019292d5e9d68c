package belfry.tests.spring;

import static belfry.tests.spring.Applications.start;
import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.boot.BelfryRetry;
import belfry.tests.support.Scheduler;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Role;

class BelfryRetryTest {
    private static final String CHARGE = "shop.Payments.charge";
    private static final List<Order> ORDERS = List.of(
            new Order(9_007_199_254_740_993L, new BigDecimal("0.10000000000000000001"), LocalDate.of(2027, 1, 31)));

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    public record Order(long id, BigDecimal amount, LocalDate day) {}

    static class Payments {
        private final AtomicInteger failuresLeft = new AtomicInteger();
        private final List<List<Order>> calls = new CopyOnWriteArrayList<>();

        public void fail(int times) {
            failuresLeft.set(times);
        }

        public List<List<Order>> calls() {
            return calls;
        }

        @BelfryRetry(
                localAttempts = 2,
                localDelay = "1ms",
                maxAttempts = 3,
                delay = "10ms",
                except = ArithmeticException.class)
        public int charge(List<Order> orders, String note) throws IOException {
            calls.add(orders);
            if (failuresLeft.getAndDecrement() > 0) {
                throw new IOException("the bank is away");
            }
            return 100 / orders.size();
        }

        @BelfryRetry(value = "refunds", localAttempts = 1, key = "#id", rethrow = false, delay = "1h")
        public void refund(long id, Runnable notJson, String note) {
            throw new IllegalStateException("no refund");
        }
    }

    /** Other advice around the method, as a transaction is. */
    @Import(Payments.class)
    static class Advised {
        static final AtomicInteger ENTERED = new AtomicInteger();

        @Bean
        @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
        static Advisor counter() {
            MethodInterceptor count = invocation -> {
                ENTERED.incrementAndGet();
                return invocation.proceed();
            };
            return new DefaultPointcutAdvisor(AnnotationMatchingPointcut.forMethodAnnotation(BelfryRetry.class), count);
        }
    }

    static class Unusable {
        @BelfryRetry(rethrow = false)
        public int count() {
            return 0;
        }
    }

    private Payments payments() {
        return start(scheduler, Payments.class).getBean(Payments.class);
    }

    @Test
    void aCallThatSucceedsLocallyIsNotQueued() throws IOException {
        Payments payments = payments();
        payments.fail(1);
        assertThat(payments.charge(ORDERS, null)).isEqualTo(100);
        assertThatThrownBy(() -> payments.charge(List.of(), null)).isInstanceOf(ArithmeticException.class);
        assertThat(payments.calls()).hasSize(3);
        assertThat(scheduler.get("/runs").<List<?>>read("items")).isEmpty();
    }

    @Test
    void aQueuedCallOutlivesItsApplicationAndKeepsItsTypes() {
        ConfigurableApplicationContext first = start(scheduler, Payments.class);
        scheduler.call("POST", "/jobs/" + CHARGE + "/disable", "");
        first.getBean(Payments.class).fail(4);
        for (int call = 0; call < 2; call++) {
            assertThatThrownBy(() -> first.getBean(Payments.class).charge(ORDERS, null))
                    .isInstanceOf(IOException.class)
                    .hasNoSuppressedExceptions();
        }
        first.close();
        assertThat(scheduler.runs(CHARGE, "pending")).hasSize(1);

        Payments second = payments();
        scheduler.call("POST", "/jobs/" + CHARGE + "/enable", "");
        scheduler.awaitAnyRun(CHARGE, "succeeded");
        assertThat(second.calls()).containsExactly(ORDERS);

        // The same arguments fail again later. That is a new call, and must not be taken for the finished one.
        second.fail(2);
        assertThatThrownBy(() -> second.charge(ORDERS, null)).isInstanceOf(IOException.class);
        await("a second run", () -> scheduler.runs(CHARGE, "succeeded").size() == 2);
    }

    @Test
    void aCallThatKeepsFailingBecomesADeadLetter() {
        Payments payments = payments();
        payments.fail(100);
        assertThatThrownBy(() -> payments.charge(ORDERS, "x")).hasMessage("the bank is away");
        String run = scheduler.awaitAnyRun(CHARGE, "failed");
        assertThat(payments.calls()).hasSize(2 + 3);
        assertThat(scheduler.get("/dead-letters").<List<String>>read("items[*].id"))
                .containsExactly(run);
    }

    @Test
    void everyAttemptGoesThroughTheOtherAdvice() {
        Payments payments = start(scheduler, Advised.class).getBean(Payments.class);
        payments.fail(3);
        assertThatThrownBy(() -> payments.charge(ORDERS, "x")).hasMessage("the bank is away");
        scheduler.awaitAnyRun(CHARGE, "succeeded");
        assertThat(Advised.ENTERED).hasValue(4);
    }

    @Test
    void theQueueDoesNotRepeatWhatCannotSucceed() {
        payments();
        for (String arguments : List.of("[[], null]", "[[]]", "[[], null, 3]", "not JSON", "")) {
            String run = scheduler.submit(CHARGE, "{'parameter': '" + arguments + "'}");
            assertThat(scheduler.awaitRun(run, "failed").<List<String>>read("shards[0].attempts[*].message"))
                    .singleElement()
                    .asString()
                    .contains(arguments.equals("[[], null]") ? "ArithmeticException" : "cannot read the 2 arguments");
        }
    }

    @Test
    void aKeyJoinsCallsAndTheCallerLearnsOfOneThatIsNotQueued() {
        Payments payments = payments();
        payments.refund(7, null, "first");
        payments.refund(7, null, "second");
        payments.refund(8, null, "first");
        assertThat(scheduler.get("/runs?job=refunds").<List<String>>read("items[*].externalId"))
                .containsExactly("8", "7");

        assertThatThrownBy(() -> payments.refund(9, () -> {}, ""))
                .hasMessage("no refund")
                .hasStackTraceContaining("Runnable");
        scheduler.kill();
        assertThatThrownBy(() -> payments.refund(9, null, ""))
                .hasMessage("no refund")
                .hasStackTraceContaining("no scheduler answers");
    }

    @Test
    void aSettingThatCannotWorkStopsTheStart() {
        assertThatThrownBy(() -> start(scheduler, Unusable.class))
                .hasStackTraceContaining("rethrow = false needs a void method");
    }
}
