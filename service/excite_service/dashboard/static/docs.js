// The API's reference page. Without a null validatorUrl, Swagger UI calls an outside service.
window.SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null, deepLinking: true });
