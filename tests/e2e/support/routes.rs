use super::Api;

/// The method and the path of each: those in the OpenAPI document, and ElasticJob's.
pub fn every_route(api: &Api) -> Vec<(String, String)> {
    let (document, mut routes) = (api.get("/api/v1/openapi.json"), Vec::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        routes
            .extend(methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())));
    }
    // No document lists these, and a list of the test's own would miss a new one.
    for route in include_str!("../../../scheduler/src/api/compat/mod.rs").split(".route(").skip(1) {
        let (path, handlers) = route.trim_start()[1..].split_once('"').unwrap();
        let handlers = handlers.split("\n}").next().unwrap();
        let methods = ["get", "put", "post", "delete"]
            .into_iter()
            .filter(|method| handlers.contains(&format!("{method}(")));
        routes.extend(methods.map(|method| (method.to_uppercase(), path.to_owned())));
    }
    routes
}
