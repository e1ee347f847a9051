export { classValidator, type ClassValidatorOptions, type DtoData } from './class-validator.js';
