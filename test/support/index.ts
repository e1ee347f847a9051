export { bootApp, startApp, testConfig } from './app.js';
export { brokerUrl } from './broker-url.js';
export { eventually } from './eventually.js';
export { captureLogs } from './logs.js';
export { declared, testPrefix, unique } from './names.js';
export { observe, type ObservedMessage } from './observer.js';
export { startProxy } from './proxy.js';
