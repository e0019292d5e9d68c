package belfry.boot;

import java.lang.reflect.Type;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.util.ClassUtils;

/** The application's Jackson, which is version 2 in Spring Boot 3 and version 3 in Spring Boot 4. */
interface JsonMapping {
    String write(Object value, Type type);

    /** Reads an array that has exactly one value of each type. */
    Object[] readArray(String array, Type[] types);

    /** Gives maps, lists, strings, numbers and booleans. */
    Object toPlainValue(Object value);

    /** Null if the application has no Jackson. */
    static JsonMapping find(BeanFactory beans) {
        ClassLoader loader = JsonMapping.class.getClassLoader();
        boolean hasVersion2 = ClassUtils.isPresent("com.fasterxml.jackson.databind.ObjectMapper", loader);
        boolean hasVersion3 = ClassUtils.isPresent("tools.jackson.databind.ObjectMapper", loader);
        if (hasVersion3 && !(hasVersion2 && Jackson2Mapping.hasBean(beans))) {
            return new Jackson3Mapping(beans);
        }
        return hasVersion2 ? new Jackson2Mapping(beans) : null;
    }
}
