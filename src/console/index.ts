export { RabbitConsoleModule } from './console.module.js';
export type { RabbitConsoleOptions } from './console-options.js';
