// Stops the requests that Execute would send by mistake. Swagger UI shows the reason in place of a response.
// The document cannot require a file instead, since an upload with no body is a legal way to store an empty blob.
function mistakeIn({ method, url, headers, body }) {
  if (["PUT", "POST", "PATCH", "DELETE"].includes(method) && !headers.Authorization) {
    return "Press Authorize at the top of the page, and paste a token.";
  }
  if (["PUT", "POST"].includes(method) && url.includes("/api/v1/blobs/") && !(body instanceof File)) {
    return "Choose a file under Request body.";
  }
}

ui.getConfigs().requestInterceptor = (request) => {
  const mistake = mistakeIn(request);
  if (mistake) request.signal = AbortSignal.abort(new Error(`Nothing was sent. ${mistake}`));
  return request;
};
